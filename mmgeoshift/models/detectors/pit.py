"""A detector that runs on PIT-corrected images and returns boxes in the original frame."""

from typing import Any

from mmdet.registry import MODELS
from mmdet.structures import SampleList
from torch import Tensor

from ...geometry import PIT
from ...utils.errors import GeoShiftError
from ..utils.checks import has_mask_head
from .mixin import DetectorMixin


@MODELS.register_module()
class PITDetector(DetectorMixin):
    """Map predicted boxes back through the pipeline's ``PITCorrection``. It adds no parameters.

    Args:
        detector_type: Name or class of the base detector.
        **kwargs: ``fast_layers`` (see ``DetectorMixin``) and the base detector's arguments.
    """

    def __init__(self, detector_type: str | type, **kwargs: Any) -> None:
        super().__init__('fp32', **kwargs)
        if has_mask_head(self):
            raise GeoShiftError('PITDetector maps only boxes back, and this model has a mask_head')

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """Predict boxes in the original frame, or in the corrected input if not ``rescale``."""
        if not all('pit_fov' in sample for sample in batch_data_samples):
            raise GeoShiftError(
                "PITDetector needs PITCorrection in each test pipeline, and 'pit_fov' "
                'among the meta_keys of its PackDetInputs'
            )
        results = super().predict(batch_inputs, batch_data_samples, rescale=rescale)
        if rescale:
            for sample in results:
                pit = PIT(sample.ori_shape, *sample.pit_fov)
                sample.pred_instances.bboxes = pit.map_to_frame(sample.pred_instances.bboxes)
        return results
