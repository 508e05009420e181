"""A transform that gives an 8-bit detector the range in use of raw frames."""

from typing import Any

from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from ...utils.errors import GeoShiftError
from ..io.intensity import convert_to_bgr8, map_intensity_range


@TRANSFORMS.register_module()
class MapIntensityRange(BaseTransform):
    """Map ``[low, high]`` of ``img`` linearly to uint8. An image of uint8 is left unchanged.

    It follows a ``LoadImageFromFile`` that keeps the bit depth, such as ``color_type=6``.

    Args:
        low: The value that becomes 0.
        high: The value that becomes 255.
        to_color: Whether to give a grey image three channels.
    """

    def __init__(self, low: float, high: float, to_color: bool = True) -> None:
        if not low < high:
            raise GeoShiftError(f'MapIntensityRange: low={low} must be less than high={high}')
        self.low, self.high, self.to_color = low, high, to_color

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        """Replace ``results['img']``."""
        image = map_intensity_range(results['img'], self.low, self.high)
        results['img'] = convert_to_bgr8(image) if self.to_color else image
        return results
