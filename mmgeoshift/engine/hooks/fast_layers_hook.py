"""Hook that applies the fast layers to a stock MMDetection detector."""

from functools import partial
from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from ...models.detectors.mixin import DetectorMixin
from ...models.layers import apply_fast_layers, convert_trunk_to_channels_last, wrap_deformable_ops
from ...models.utils.checks import check_choice
from ...models.utils.precision import PRECISIONS, autocast
from ...utils.dist_utils import unwrap_model


@HOOKS.register_module()
class FastLayers(Hook):
    """Run a stock detector on the fast layers, without changing its checkpoint keys.

    In fp32 the results are equal up to rounding. A model with ``fast_layers=False`` is unchanged.

    Args:
        precision: Precision of the backbone and neck, as for ``GeoShiftDetector``. This package's
            detectors keep their own precision.
    """

    def __init__(self, precision: str = 'fp32') -> None:
        check_choice('FastLayers.precision', precision, PRECISIONS)
        self.precision = precision

    def before_run(self, runner: Runner) -> None:
        """Replace the model's layers and set the precision of ``extract_feat``."""
        model = unwrap_model(runner)
        wrap_deformable_ops(model)
        if getattr(model, 'fast_layers', True):
            apply_fast_layers(model)
            convert_trunk_to_channels_last(model)
        if self.precision != 'fp32' and not isinstance(model, DetectorMixin):
            # Unlike a closure, a partial is rebound when the model is deep-copied for a teacher.
            model.extract_feat = partial(_extract_feat, model, self.precision)

    def after_run(self, runner: Runner) -> None:
        """Restore ``extract_feat``."""
        vars(unwrap_model(runner)).pop('extract_feat', None)


def _extract_feat(model: Any, precision: str, images: Tensor) -> tuple[Tensor, ...]:
    with autocast(precision, images.device):
        features = type(model).extract_feat(model, images)
    return tuple(level.to(images.dtype).contiguous() for level in features)
