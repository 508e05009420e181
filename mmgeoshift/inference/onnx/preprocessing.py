"""A test pipeline's ``Resize`` and ``Pad`` as tensor operations."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from mmcv.transforms import Compose, Pad, Resize
from torch import Tensor

from ...datasets.io.frame_loader import FrameLoader, split_pipeline
from ...geometry.boxes import Size
from ..frame_pipeline import FramePipeline


def build_preprocessing(pipeline: FramePipeline, size: Size) -> list[Callable[[Tensor], Tensor]]:
    """Translate a pipeline for one frame size. Each transform is run once to get its output size.

    Args:
        pipeline: A pipeline that passes ``check_exportable``.
        size: The frame's (height, width).

    Returns:
        Functions to apply in order to a float batch of shape (1, 3, H, W).
    """
    is_uint8 = not FrameLoader(pipeline.transforms).to_float32
    image = np.zeros((*size, 3), np.uint8 if is_uint8 else np.float32)
    steps: list[Callable[[Tensor], Tensor]] = []
    for transform in Compose(split_pipeline(pipeline.transforms)[1]).transforms:
        if not isinstance(transform, Resize | Pad):
            continue
        input_shape, image = image.shape, transform(dict(img=image))['img']
        if image.shape == input_shape:
            continue
        if isinstance(transform, Resize):
            antialias = transform.backend == 'pillow'
            steps.append(partial(_resize, image.shape[:2], antialias, is_uint8))
        else:
            fill = torch.tensor(image[-1, -1], dtype=torch.float32)[:, None, None]
            steps.append(partial(_pad, image.shape[:2], fill))
    return steps


def _resize(size: Size, antialias: bool, is_uint8: bool, images: Tensor) -> Tensor:
    images = F.interpolate(images, size, mode='bilinear', antialias=antialias)
    # OpenCV and Pillow round halves up, and Round rounds them to even.
    return (images + 0.5).floor() if is_uint8 else images


def _pad(size: Size, fill: Tensor, images: Tensor) -> Tensor:
    padding = 0, size[1] - images.size(3), 0, size[0] - images.size(2)
    return F.pad(images - fill, padding) + fill
