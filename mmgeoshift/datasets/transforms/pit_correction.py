"""PIT as a data transform."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import HorizontalBoxes, autocast_box_type
from torch import Tensor

from ...geometry import PIT
from ...utils.errors import GeoShiftError


@TRANSFORMS.register_module()
class PITCorrection(BaseTransform):
    """Apply PIT to a full frame and its boxes. It must precede any resize or crop.

    Required keys: ``img`` and ``ori_shape``. Modified keys: ``img``, ``img_shape`` and, if present,
    ``gt_bboxes``. Added key: ``pit_fov``, with which ``PITDetector`` maps boxes back.

    Args:
        fov_x: Horizontal field of view in degrees.
        fov_y: Vertical field of view in degrees. Defaults to that of square pixels.
    """

    def __init__(self, fov_x: float, fov_y: float | None = None) -> None:
        PIT((1, 1), fov_x, fov_y)  # Validate the angles here, not in a dataloader worker.
        self.fov = (fov_x, fov_y)

    @autocast_box_type()
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        """Map the image and the boxes to the PIT canvas."""
        size = results['img'].shape[:2]
        if size != tuple(results['ori_shape']):
            raise GeoShiftError('PITCorrection needs full frames. Put it before any resize or crop')
        if 'gt_masks' in results or 'gt_seg_map' in results:
            raise GeoShiftError('PITCorrection maps only boxes, not gt_masks or gt_seg_map')
        pit = PIT(size, *self.fov)
        image = remap_image(results['img'], compute_pit_indices(pit))
        results.update(img=image, img_shape=pit.canvas_size, pit_fov=self.fov)
        if 'gt_bboxes' in results:
            results['gt_bboxes'] = HorizontalBoxes(pit.map_to_canvas(results['gt_bboxes'].tensor))
        return results


@lru_cache(8)
def compute_pit_indices(pit: PIT) -> Tensor:
    """Compute where each pixel of the PIT canvas samples the frame. The result is cached.

    Args:
        pit: The transform.

    Returns:
        Fractional (column, row) indices into the frame, shape (canvas height, canvas width, 2).
    """
    return (pit.map_to_frame(pit.build_canvas_grid()) - 0.5).float()


def remap_image(image: np.ndarray, indices: Tensor) -> np.ndarray:
    """Resample an image bilinearly. For uint8, OpenCV is several times faster than torch.

    Args:
        image: Image of shape (H, W, C). Its border is replicated.
        indices: Fractional float32 (column, row) indices into ``image``, shape (h, w, 2).

    Returns:
        An image of shape (h, w, C) with the dtype of ``image``.
    """
    return cv2.remap(image, indices.numpy(), None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
