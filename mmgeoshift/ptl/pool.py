"""Read the pool of synthetic images, with optional masks and camera positions."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as mask_utils

from ..datasets.io.coco import read_coco, read_json
from ..datasets.io.image_headers import read_image_size
from ..datasets.io.images import check_readable, read_image
from ..geometry.boxes import Size
from ..structures.annotated_image import AnnotatedImage
from ..utils.errors import GeoShiftError
from .settings import PoolSettings


@dataclass(frozen=True, kw_only=True)
class PoolImage(AnnotatedImage):
    """A synthetic image.

    Attributes:
        name: Its ``file_name`` in the COCO file.
        mask_file: Its mask image, which takes precedence over ``segmentations``.
        segmentations: The ``segmentation`` of each annotation that has one.
        camera: The ``altitude`` and ``radius`` of its COCO entry.
    """

    name: str
    mask_file: Path | None
    segmentations: Sequence[Any]
    camera: tuple[float, float] | None

    def load_mask(self) -> np.ndarray:
        """Load the (H, W) boolean foreground mask. It is all false if the image has none."""
        if self.mask_file:
            image = read_image(self.mask_file, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
            return np.asarray(image.any(2))
        mask = np.zeros(self.size, bool)
        for segmentation in self.segmentations:
            compressed = isinstance(segmentation, dict) and isinstance(segmentation['counts'], str)
            rle = segmentation if compressed else mask_utils.frPyObjects(segmentation, *self.size)
            mask |= mask_utils.decode(rle).reshape(*self.size, -1).any(2)
        return mask


def read_pool(
    files: PoolSettings, classes: Sequence[str], unmatched: dict[str, int] | None = None
) -> list[PoolImage]:
    """Read and validate the pool's labels and masks.

    Args:
        files: The config's ``ptl.pool``.
        classes: The detector's class names.
        unmatched: As for ``read_coco``.

    Returns:
        The images that have a box of ``classes``, in file order.
    """
    images = read_coco(files.ann_file, files.images, classes, unmatched)
    coco, segmentations = read_json(files.ann_file), defaultdict(list)
    for annotation in coco['annotations']:
        if annotation.get('segmentation') and not annotation.get('iscrowd'):
            segmentations[annotation['image_id']].append(annotation['segmentation'])
    mask_dir, pool = files.masks and Path(files.masks).expanduser(), []
    for image, info in zip(images, coco['images'], strict=True):
        if not len(image.boxes):
            continue
        name = info['file_name'].replace('\\', '/')
        location = f'{files.ann_file}: {name}'
        for segmentation in segmentations[info['id']]:
            _check_segmentation(segmentation, image.size, location)
        pool.append(
            PoolImage(
                **vars(image),
                name=name,
                mask_file=mask_dir / PurePosixPath(name).with_suffix('.png') if mask_dir else None,
                segmentations=segmentations[info['id']],
                camera=_parse_camera(info, location),
            )
        )
    masks = [(image.mask_file, image.size) for image in pool if image.mask_file]
    check_readable([str(path) for path, _ in masks])
    for path, size in masks:
        _check_mask_size(read_image_size(path), size, str(path))
    return pool


def _check_mask_size(size: Sequence[int], expected: Size, location: str) -> None:
    if tuple(size) != expected:
        raise GeoShiftError(
            f'{location}: the mask is {size[1]} x {size[0]}, '
            f'but its image is {expected[1]} x {expected[0]}'
        )


def _check_segmentation(segmentation: Any, size: Size, location: str) -> None:
    """pycocotools does not validate its input, and can crash on a malformed one."""
    try:
        if isinstance(segmentation, dict):
            _check_mask_size(segmentation['size'], size, location)
            counts = segmentation['counts']
            counts = _decode_counts(counts) if isinstance(counts, str) else counts
            valid = min(counts) >= 0 and sum(counts) == math.prod(size)
        else:
            polygons = [np.array(polygon, float).reshape(-1, 2) for polygon in segmentation]
            valid = all(len(xy) > 2 and (abs(xy) < 4 * max(size)).all() for xy in polygons)
    except GeoShiftError:
        raise
    except LookupError, TypeError, ValueError:
        valid = False
    if not valid:
        raise GeoShiftError(f'{location}: a segmentation is neither valid polygons nor a valid RLE')


def _decode_counts(encoded: str) -> list[int]:
    """COCO stores 5 bits per character, and counts[i] - counts[i - 2] for i > 2."""
    counts: list[int] = []
    value = shift = 0
    for character in encoded:
        bits = ord(character) - 48
        value, shift = value | (bits & 31) << shift, shift + 5
        if not 0 <= bits < 64 or shift > 35:
            raise ValueError(encoded)
        if not bits & 32:
            signed = value - (1 << shift) * bool(bits & 16)
            counts.append(signed + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    if shift:
        raise ValueError(encoded)
    return counts


def _parse_camera(info: dict[str, Any], location: str) -> tuple[float, float] | None:
    if 'altitude' not in info or 'radius' not in info:
        return None
    position = info['altitude'], info['radius']
    if not all(type(value) in (int, float) and math.isfinite(value) for value in position):
        raise GeoShiftError(f'{location}: altitude and radius must be numbers, got {position}')
    return position
