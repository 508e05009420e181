"""Base class of this package's detectors, which subclass an MMDetection detector at build time."""

import math
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from mmdet.models import detectors
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from torch import Tensor

from ...utils.errors import GeoShiftError
from ..layers import (
    FastC4Head,
    apply_fast_layers,
    convert_trunk_to_channels_last,
    wrap_deformable_ops,
)
from ..layers.memory import concat_chunks, split_batch
from ..layers.swap import get_trunk
from ..utils.checks import LoadReport, check_choice
from ..utils.precision import PRECISIONS

if TYPE_CHECKING:
    from mmdet.models.detectors import BaseDetector as Detector
else:
    Detector = object

_UNSUPPORTED_DETECTORS = {
    detectors.TridentFasterRCNN: 'its backbone multiplies the batch',
    detectors.Detectron2Wrapper: 'it does not extract features through extract_feat',
    detectors.SemiBaseDetector: 'it contains two detectors. Wrap the inner one and use MeanTeacher',
}


class DetectorMixin(Detector):
    """A mixin whose instances are also instances of the base detector ``detector_type``.

    Args:
        precision: ``'fp32'``; ``'bf16'`` for the backbone, neck, aggregator and C4 shared head; or
            ``'auto'``, which is bf16 on hardware that supports it. Deformable ops stay in fp32.
        fast_layers: Whether to use the fast layers, the channels-last layout and batch splitting.
            If false, the stock layers run in NCHW, and the C4 shared head stays in fp32.
        **kwargs: Arguments of the base detector.

    Attributes:
        load_report: How the last checkpoint differs from the model. It is checked at first use.
    """

    def __new__(cls, detector_type: str | type | None = None, *args: Any, **kwargs: Any) -> Any:
        return _create_instance(cls, _get_detector_class(detector_type))

    def __init__(self, precision: str, fast_layers: bool = True, **kwargs: Any) -> None:
        check_choice('model.precision', precision, PRECISIONS)
        check_choice('model.fast_layers', fast_layers, (True, False))
        super().__init__(**kwargs)
        self.load_report = LoadReport()
        self.register_load_state_dict_post_hook(self.load_report.after_load)
        wrap_deformable_ops(self)
        if fast_layers:
            apply_fast_layers(self)
        self.precision, self.fast_layers = precision, fast_layers
        self._channels_last = fast_layers and convert_trunk_to_channels_last(self)

    @property
    def precision(self) -> str:
        """One of ``PRECISIONS``. Setting it also sets the precision of a ``FastC4Head``."""
        return self._precision

    @precision.setter
    def precision(self, precision: str) -> None:
        self._precision = precision
        for module in self.modules():
            if isinstance(module, FastC4Head):
                module.precision = precision

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Any]:
        """Check the loaded checkpoint, which may lack trained layers, and compute the losses."""
        self.load_report.drop_trainable_keys(self)
        self.load_report.check_complete()
        return super().loss(batch_inputs, batch_data_samples)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, *args: Any, **kwargs: Any
    ) -> SampleList:
        """Check the loaded checkpoint, and predict with the base detector."""
        self.load_report.check_complete()
        return super().predict(batch_inputs, batch_data_samples, *args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args)
        self.load_report.before_load(self, state_dict, prefix)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # pickle cannot look up a composed class by name.
        return _create_instance, type(self).__bases__, self.__dict__

    def _extract_base_feat(self, images: Tensor) -> Sequence[Tensor]:
        """Run the base detector's ``extract_feat``."""
        layout = torch.channels_last if self._channels_last else torch.contiguous_format
        # The largest feature map of a ResNet has 16 values per input pixel.
        numel = 16 * math.prod(images.shape[2:])
        chunks = split_batch(images, numel, get_trunk(self)) if self.fast_layers else [images]
        extract_feat = super().extract_feat
        outputs = [extract_feat(chunk.contiguous(memory_format=layout)) for chunk in chunks]
        return [concat_chunks(level) for level in zip(*outputs, strict=True)]


def _get_detector_class(detector_type: str | type | None) -> type:
    detector = MODELS.get(detector_type) if isinstance(detector_type, str) else detector_type
    if not (isinstance(detector, type) and issubclass(detector, detectors.BaseDetector)):
        raise GeoShiftError(
            "model.detector_type must name a registered mmdet detector, such as 'FasterRCNN', "
            f'not {detector_type!r}'
        )
    for unsupported, reason in _UNSUPPORTED_DETECTORS.items():
        if issubclass(detector, unsupported):
            raise GeoShiftError(f'{detector.__name__} cannot be wrapped: {reason}')
    return detector


@cache
def _compose_class(mixin: type, detector: type) -> type:
    return type(f'GeoShift{detector.__name__}', (mixin, detector), {})


def _create_instance(mixin: type, detector: type) -> object:
    return object.__new__(_compose_class(mixin, detector))


def get_unpadded_size(sample: DetDataSample) -> tuple[int, int]:
    """Recover the size of a test image, whose ``img_shape`` a ``Pad`` transform overwrites.

    Args:
        sample: A test or target sample. In a source training sample, ``scale_factor`` is wrong
            after a mosaic or a second resize.

    Returns:
        (height, width) after resizing and before padding.
    """
    height, width = sample.img_shape[:2]
    if 'ori_shape' in sample and 'scale_factor' in sample:
        height = min(height, round(sample.ori_shape[0] * sample.scale_factor[1]))
        width = min(width, round(sample.ori_shape[1] * sample.scale_factor[0]))
    return height, width
