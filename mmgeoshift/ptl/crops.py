"""Crop objects from images, and paste their translations back."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
import torch
from torch import Tensor

# Fraction of a box's side over which the alpha of an object without a mask rises to 1.
_FEATHER_FRACTION = 0.15


def iter_box_slices(boxes: Tensor, shape: tuple[int, ...]) -> Iterator[tuple[slice, slice]]:
    """Convert boxes to array slices, skipping those with no pixel inside the image.

    Args:
        boxes: (n, 4) xyxy boxes in image pixels.
        shape: The image's shape, starting with height and width.

    Yields:
        The row and column slices of each box.
    """
    for left, top, right, bottom in boxes.round().clamp(min=0).long().tolist():
        if top < min(bottom, shape[0]) and left < min(right, shape[1]):
            yield np.s_[top:bottom, left:right]


def resize_crop(crop: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize a crop, by area interpolation if it shrinks and bilinearly otherwise.

    Args:
        crop: (h, w, 3) array.
        height: Output height.
        width: Output width.

    Returns:
        (height, width, 3) array.
    """
    mode = cv2.INTER_AREA if height * width < crop.shape[0] * crop.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(crop, (width, height), interpolation=mode)


def preprocess_crop(crop: np.ndarray, size: int) -> Tensor:
    """Convert a crop to the GAN's input.

    Args:
        crop: (h, w, 3) uint8 BGR array.
        size: Side of the GAN's input.

    Returns:
        (3, size, size) tensor in [-1, 1].
    """
    return torch.from_numpy(resize_crop(crop, size, size)).permute(2, 0, 1) / 127.5 - 1


def paste_translations(
    image: np.ndarray,
    boxes: Tensor,
    mask: np.ndarray,
    translate: Callable[[Tensor], Tensor],
    size: int,
) -> np.ndarray:
    """Replace each object with its translation.

    Only the residual is resized back, so an object larger than ``size`` keeps its detail.

    Args:
        image: (H, W, 3) uint8 BGR image.
        boxes: (n, 4) xyxy boxes in image pixels.
        mask: (H, W) boolean foreground mask. A box with no foreground is feathered instead.
        translate: The generator, on (1, 3, size, size) tensors in [-1, 1].
        size: Side of the generator's input.

    Returns:
        A modified copy of ``image``.
    """
    result = image.copy()
    for region in iter_box_slices(boxes, image.shape):
        crop, inputs = image[region], preprocess_crop(image[region], size)
        residual = (127.5 * (translate(inputs[None])[0] - inputs)).permute(1, 2, 0).numpy()
        translated = crop + resize_crop(np.ascontiguousarray(residual), *crop.shape[:2])
        alpha = mask[region] if mask[region].any() else np.outer(*map(_build_ramp, crop.shape[:2]))
        blended = result[region] + alpha[..., None] * (translated - result[region])
        result[region] = blended.round().clip(0, 255)
    return result


def _build_ramp(length: int) -> np.ndarray:
    centres = (np.arange(length) + 0.5) / length
    return np.minimum(np.minimum(centres, 1 - centres) / _FEATHER_FRACTION, 1)
