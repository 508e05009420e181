"""Simulated detections, in-memory jobs and a mock of the training, for the tests of ``adapt``."""

import math

import cv2
import numpy as np
import torch
from rich.progress import Progress

from mmgeoshift.adaptation import AdaptationJob, Effort
from mmgeoshift.adaptation.teacher import Teacher
from mmgeoshift.datasets.io.frame import Frame
from mmgeoshift.inference import load_detector
from tests.helpers.instances import make_instances
from tests.helpers.squares import write_detector

SMALL_EFFORT = Effort(frames=4, wide_steps=2, steps=3)
NO_PROGRESS = Progress(disable=True)
BASE_SIZE = (256, 320)


def make_square(x, y, side):
    return [x, y, x + side, y + side]


def simulate_detections(boxes, zoom, max_score=0.99):
    """Return the rows of a detector whose score peaks at 40 canvas pixels, for square ``boxes``."""
    scores = [max_score * math.exp(-2 * math.log2((b[2] - b[0]) * zoom / 40) ** 2) for b in boxes]
    return [[*box, score, 0] for box, score in zip(boxes, scores, strict=True) if score > 0.05]


def make_ground_truth(boxes, label=0):
    return make_instances(*([*box, 1, label] for box in boxes))


def draw_boxes(red=(), green=(), size=BASE_SIZE):
    """Draw xyxy boxes for ``SquareDetector`` on a black frame."""
    image = np.zeros((*size, 3), np.uint8)
    for channel, boxes in ((2, red), (1, green)):
        for left, top, right, bottom in boxes:
            image[top:bottom, left:right, channel] = 255
    return image


def write_images(directory, images):
    directory.mkdir()
    for index, image in enumerate(images):
        cv2.imwrite(str(directory / f'{index}.png'), image)


def load_square_detector(directory, aspect_penalty=0.5):
    detector = load_detector(*write_detector(directory), 'cpu')
    detector.model.aspect_penalty.fill_(aspect_penalty)
    return detector


def build_teacher(detector, label_map=None):
    return Teacher(detector, detector.pipeline, label_map or {0: 0, 1: 1})


def build_job(detector, images, fps=None, labels=(0, 1)):
    """Build a job on the frames of one video, or on still images if ``fps`` is None."""
    frames = [Frame(str(i), image, 'a', i, fps and i / fps) for i, image in enumerate(images)]
    return AdaptationJob(detector, frames, labels, Effort(frames=len(frames)), budget=4)


def mock_fine_tune(monkeypatch, aspect_penalty=None):
    """Replace the training, and return the list that receives each call's ``CropDataset``."""
    datasets = []

    def record_crops(model, cfg, crops, *args, **kwargs):
        datasets.append(crops)
        if aspect_penalty is not None:
            model.aspect_penalty.fill_(aspect_penalty)

    monkeypatch.setattr('mmgeoshift.adaptation.pipeline.fine_tune', record_crops)
    return datasets


def load_state_dict(path):
    return torch.load(path, weights_only=True)['state_dict']


def assert_same_boxes(actual, expected, atol=1.0):
    """Compare (N, 4) boxes in any order."""
    actual, expected = (torch.as_tensor(b).float().reshape(-1, 4) for b in (actual, expected))
    assert len(actual) == len(expected), (actual, expected)
    for box in expected:
        assert (actual - box).abs().amax(1).min() <= atol, (actual, expected)
