"""Map images of more than 8 bits to 8 bits."""

from collections.abc import Iterable

import cv2
import numpy as np

type IntensityRange = tuple[float, float]

# Thermal cameras put rows of telemetry above or below the picture.
_TELEMETRY_ROWS = 4


def estimate_intensity_range(images: Iterable[np.ndarray]) -> IntensityRange | None:
    """Find the range of values in use, without dead pixels, blank frames and borders of zeros.

    Args:
        images: At least one image, of shape (H, W) or (H, W, 3). They are iterated once.

    Returns:
        ``(low, high)`` with ``low < high``. None if uint16 images span at least half of their
        type's range, as photographs do: their upper 8 bits are then the right mapping.
    """
    ranges, is_uint16 = [], True
    for image in images:
        ranges.append(_measure_range(image))
        is_uint16 &= image.dtype == np.uint16
    ranges = [(low, high) for low, high in ranges if low < high] or ranges
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    if is_uint16 and high - low >= 2**15:
        return None
    return low, high if low < high else low + 255


def _measure_range(image: np.ndarray) -> IntensityRange:
    # Unlike a percentile, a median filter removes dead pixels and keeps a small, hot object.
    values = cv2.medianBlur(np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0), 3)
    if min(values.shape[:2]) > 2:
        rows = min(_TELEMETRY_ROWS, max(1, len(values) // 8))
        values = values[rows:-rows, 1:-1]  # The filter keeps a defective line at the border.
    nonzero = values[values != 0]
    if 2 * nonzero.size > values.size and nonzero.min() < nonzero.max():
        values = nonzero
    return float(values.min()), float(values.max())


def map_intensity_range(image: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map ``[low, high]`` linearly to 0-255, and clip the other values.

    Args:
        image: An image of any type. One of uint8 is returned unchanged.
        low: The value that becomes 0.
        high: The value that becomes 255.

    Returns:
        A uint8 image of the same shape.
    """
    if image.dtype == np.uint8:
        return image
    scaled = (image.astype(np.float32) - low) * (255 / (high - low))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)


def convert_to_bgr8(image: np.ndarray) -> np.ndarray:
    """Convert the output of any loading transform for display.

    Args:
        image: Shape (H, W) or (H, W, C), of any type. Unless it is uint8, it is stretched.

    Returns:
        BGR uint8, shape (H, W, 3).
    """
    image = np.atleast_3d(image)
    image = np.ascontiguousarray(image[..., :3] if image.shape[2] >= 3 else image[..., [0, 0, 0]])
    if image.dtype == np.uint8:
        return image
    return map_intensity_range(image, *(estimate_intensity_range([image]) or (0, 2**16 - 1)))
