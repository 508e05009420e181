"""Render street scenes of box-shaped cars, with their labels, for the demo."""

import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from ...geometry import PinholeCamera
from ...structures.annotated_image import AnnotatedImage
from ...utils.fileio import write_json
from ..io.coco import build_coco_dataset
from ..io.images import write_image

_CAMERA_HEIGHT = 1.7  # All lengths are in metres.
_SUPERSAMPLING = 2
_UNIT_CUBE = np.array(list(product((-0.5, 0.5), repeat=3)))
# Corner indices and brightness of each face. The bottom face is never visible.
_FACES = (
    ((0, 1, 3, 2), 0.75),
    ((4, 5, 7, 6), 0.85),
    ((0, 1, 5, 4), 1.15),
    ((0, 2, 6, 4), 1.0),
    ((1, 3, 7, 5), 0.65),
)


@dataclass(frozen=True)
class _Block:
    """A cuboid with a BGR colour. ``centre`` is (right, up, forward) in its object's frame."""

    centre: tuple[float, float, float]
    size: tuple[float, float, float]
    colour: Any


@dataclass(frozen=True)
class _SceneObject:
    """Blocks in drawing order, at ground position (x, z), rotated by ``heading`` radians."""

    blocks: list[_Block]
    x: float
    z: float
    heading: float
    is_car: bool


def _sample_car(rng: np.random.Generator) -> list[_Block]:
    colour, length = rng.uniform(40, 220, 3), rng.uniform(3.6, 4.4)
    wheels = [
        _Block((side * 0.8, 0.25, end * length / 3), (0.3, 0.5, 0.65), (20, 20, 20))
        for side, end in product((-1, 1), repeat=2)
    ]
    return [
        *wheels,
        _Block((0, 0.65, 0), (1.8, 0.6, length), colour),
        _Block((0, 1.17, -0.2), (1.5, 0.45, length / 2), (90, 70, 50)),
        _Block((0, 1.45, -0.2), (1.5, 0.1, length / 2), colour),
    ]


def _sample_clutter(rng: np.random.Generator) -> list[_Block]:
    width, height = rng.uniform(0.7, 2.2, 2)
    if rng.random() < 0.5:  # a crate
        return [_Block((0, height / 2, 0), (width, height, width), rng.uniform(40, 220, 3))]
    leaf_colour = (40, rng.uniform(90, 160), 50)
    return [
        _Block((0, 1.1, 0), (0.25, 2.2, 0.25), (30, 60, 90)),
        _Block((0, 2.2 + height / 2, 0), (width, height, width), leaf_colour),
    ]


def _sample_street(rng: np.random.Generator) -> list[_SceneObject]:
    """Sample the objects of a scene, sorted from far to near. They do not depend on the camera."""
    objects = []
    for house_x in range(-70, 70, 9):
        height = rng.uniform(4, 16)
        house = _Block((0, height / 2, 0), (8, height, 8), rng.uniform(110, 190, 3))
        x, z = house_x + rng.uniform(-2, 2), rng.uniform(45, 60)
        objects.append(_SceneObject([house], x, z, 0, False))
    for attempt in range(12):
        z = rng.uniform(14, 30)
        x = rng.uniform(-z, z)
        if all(math.hypot(x - other.x, z - other.z) > 4.5 for other in objects):
            is_car = attempt % 3 != 2
            blocks = _sample_car(rng) if is_car else _sample_clutter(rng)
            objects.append(_SceneObject(blocks, x, z, rng.uniform(0, 2 * math.pi), is_car))
    return sorted(objects, key=lambda obj: -math.hypot(obj.x, obj.z))


def _project_visible_faces(
    obj: _SceneObject, camera: PinholeCamera
) -> list[tuple[np.ndarray, Any]]:
    """Return the polygon in supersampled pixels and the colour of each camera-facing face."""
    cos, sin = math.cos(obj.heading), math.sin(obj.heading)
    rotation = np.array([[cos, 0, -sin], [0, -1, 0], [sin, 0, cos]])  # also makes y point down
    position = np.array([obj.x, _CAMERA_HEIGHT, obj.z])
    faces = []
    for block in obj.blocks:
        corners = (_UNIT_CUBE * block.size + block.centre) @ rotation + position
        pixels = camera.project(torch.from_numpy(corners)).numpy() * _SUPERSAMPLING
        for indices, brightness in _FACES:
            face_centre = corners[list(indices)].mean(0)
            if face_centre @ (face_centre - corners.mean(0)) < 0:
                colour = [brightness * channel for channel in block.colour]
                faces.append((pixels[list(indices)].astype(np.int32), colour))
    return faces


def render_scene(camera: PinholeCamera, seed: int) -> tuple[np.ndarray, list[list[float]]]:
    """Render one street scene.

    Args:
        camera: The camera.
        seed: The seed that determines the scene.

    Returns:
        A BGR uint8 image of shape (H, W, 3), and ``(x1, y1, x2, y2, label, iscrowd)`` in image
        pixels for each visible car. ``iscrowd`` marks a car that is less than 40% visible.
    """
    rng = np.random.default_rng(seed)
    height, width = camera.height * _SUPERSAMPLING, camera.width * _SUPERSAMPLING
    image = np.full((height, width, 3), int(rng.integers(85, 135)), np.uint8)
    image[: height // 2] = (235, rng.integers(190, 225), rng.integers(150, 210))
    instance_ids = np.zeros((height, width), np.uint8)
    amodal_areas = {}
    for instance_id, obj in enumerate(_sample_street(rng), 1):
        faces = _project_visible_faces(obj, camera)
        for polygon, colour in faces:
            cv2.fillConvexPoly(image, polygon, colour)
            cv2.fillConvexPoly(instance_ids, polygon, (instance_id,))
        if obj.is_car:
            hull = cv2.convexHull(np.concatenate([polygon for polygon, _ in faces]))
            amodal_areas[instance_id] = cv2.contourArea(hull)

    rows = []
    for instance_id, amodal_area in amodal_areas.items():
        mask = (instance_ids == instance_id).astype(np.uint8)
        if area := cv2.countNonZero(mask):
            x, y, w, h = (value / _SUPERSAMPLING for value in cv2.boundingRect(mask))
            rows.append([x, y, x + w, y + h, 0, area < 0.4 * amodal_area])
    resized = cv2.resize(image, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    noise = rng.integers(-6, 7, resized.shape)
    return np.clip(resized + noise, 0, 255).astype(np.uint8), rows


def write_rendered_split(
    directory: Path, camera: PinholeCamera, seeds: range, labelled: bool = True
) -> None:
    """Render and write one image per seed.

    Args:
        directory: The output image directory.
        camera: The camera.
        seeds: The scene seeds.
        labelled: Whether to write the COCO file ``{directory}.json``.
    """
    samples = []
    for index, seed in enumerate(seeds):
        image, rows = render_scene(camera, seed)
        name = f'{index:04d}.jpg'
        write_image(directory / name, image)
        samples.append(AnnotatedImage.from_rows(name, image.shape[:2], rows, lossless=True))
    if labelled:
        info = dict(description='Rendered by mmgeoshift')
        coco = dict(build_coco_dataset(samples, ['car']), info=info)
        write_json(directory.with_suffix('.json'), coco)
