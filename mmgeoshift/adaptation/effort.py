"""Size a run in FLOPs rather than seconds, so that a seed gives the same result on any CPU."""

import math
from dataclasses import dataclass

import numpy as np
from torch.utils.flop_counter import FlopCounterMode

from ..datasets.io.frame import Frame
from ..datasets.io.frame_source import FrameSource
from ..geometry.boxes import Size
from ..inference import Predictor
from .scale_estimation import ZOOMS

BATCH_SIZE = 4
MAX_FRAMES, MAX_FRAME_BYTES = 2000, 2**31
# With the labelling, 20 to 25 minutes on two CPU cores.
_MAX_SWEEP_FLOPS, _MAX_TRAIN_FLOPS = 10e12, 135e12
# A GPU has this many times the FLOPs, and trains for this many times the iterations.
_GPU_FLOPS_FACTOR, _GPU_STEPS_FACTOR = 100, 4
_MIN_FRAMES, _MIN_STEPS = 6, 100
# The FLOPs of labelling the frames, as a fraction of those of the training that follows.
_LABELLING_FRACTION = 0.3


@dataclass(frozen=True)
class Effort:
    """The amount of work in an adaptation.

    Args:
        frames: The number of target frames in a view search.
        wide_steps: Iterations of supervised training before self-training, on each of the source
            and the labelled frames if they are given.
        steps: Iterations of self-training, over all rounds. 0 disables all training.
    """

    frames: int = 32
    wide_steps: int = 200
    steps: int = 1000


def sample_frames(source: FrameSource) -> list[Frame]:
    """Sample as many frames of the footage as ``MAX_FRAMES`` and ``MAX_FRAME_BYTES`` allow."""
    return source.sample(min(MAX_FRAMES, max(1, MAX_FRAME_BYTES // source.first.image.nbytes)))


def get_crop_size(object_size: float) -> Size:
    """Get a training crop size that fits an object of twice the typical size, with context.

    Args:
        object_size: The typical box size in crop pixels.

    Returns:
        The (height, width), from (256, 448) to (512, 896).
    """
    factor = min(max(object_size / 96, 1), 2)
    return 32 * round(8 * factor), 32 * round(14 * factor)


def count_flops(detector: Predictor, image: np.ndarray) -> int:
    """Count the FLOPs of one inference on ``image``, with two per multiply-add."""
    with FlopCounterMode(display=False) as counter:
        detector.detect(image)
    return counter.get_total_flops()


def count_flops_per_pixel(detector: Predictor, image: np.ndarray) -> float:
    """Count the FLOPs of one inference, per pixel of the network's input.

    Args:
        detector: The detector.
        image: A target frame.

    Returns:
        The FLOPs per pixel.
    """
    pixel_count = math.prod(detector.pipeline.get_padded_size(image.shape[:2]))
    return max(1, count_flops(detector, image)) / pixel_count


def _count_step_pixels() -> int:
    """Count the inference pixels that cost one iteration. Backward costs twice as much."""
    return 3 * BATCH_SIZE * math.prod(get_crop_size(0))


def estimate_effort(detector: Predictor, image: np.ndarray) -> Effort:
    """Scale the default ``Effort`` to the detector's FLOPs and to its device.

    Args:
        detector: The base detector.
        image: A target frame.

    Returns:
        The effort. Training is disabled if fewer than ``_MIN_STEPS`` iterations fit.
    """
    on_cpu = detector.device.type == 'cpu'
    pixel_flops = count_flops_per_pixel(detector, image) / (1 if on_cpu else _GPU_FLOPS_FACTOR)
    frame_flops = pixel_flops * math.prod(detector.pipeline.get_padded_size(image.shape[:2]))
    max_frames = _MAX_SWEEP_FLOPS / frame_flops / sum(zoom**2 for zoom in ZOOMS)
    factor = _MAX_TRAIN_FLOPS / (pixel_flops * _count_step_pixels() * Effort.steps)
    factor = min(factor, 1 if on_cpu else _GPU_STEPS_FACTOR)
    if factor * Effort.steps < _MIN_STEPS:
        factor = 0
    frames = int(np.clip(max_frames, _MIN_FRAMES, Effort.frames))
    return Effort(frames, int(factor * Effort.wide_steps), int(factor * Effort.steps))


def count_labelling_pixels(steps: int) -> float:
    """Count the pixels that the base network may process to pseudo-label frames.

    Args:
        steps: The training iterations that use the pseudo-labels.

    Returns:
        The pixel count over all frames and views.
    """
    return _LABELLING_FRACTION * steps * _count_step_pixels()
