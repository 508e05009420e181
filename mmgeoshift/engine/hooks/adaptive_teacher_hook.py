"""Adaptive Teacher (Li et al., CVPR 2022), as a baseline."""

import copy
from collections.abc import Sequence
from typing import Any

from mmdet.registry import HOOKS
from mmengine.runner import Runner
from torch import Tensor, nn

from ...datasets.transforms.photometric import StrongAugmentation
from ...models import AdversarialDetector
from ...utils.errors import GeoShiftError
from .mean_teacher_hook import MeanTeacher


@HOOKS.register_module()
class AdaptiveTeacher(MeanTeacher):
    """``MeanTeacher`` with strong augmentation, for an ``AdversarialDetector``.

    The student trains on each source image both with and without augmentation, and on augmented
    target images with pseudo-labels. The discriminator's inputs are not augmented.

    Args:
        alpha, score_thr, target_weight, target_losses: As for ``MeanTeacher``, with the defaults
            of Li et al.
        domain_weight: Weight of the discriminator's loss on each domain.
    """

    _optional_prefixes = ('domain_discriminator.',)

    def __init__(
        self,
        alpha: float = 0.9996,
        score_thr: float = 0.8,
        target_weight: float = 1.0,
        target_losses: Sequence[str] = ('cls',),
        domain_weight: float = 0.1,
    ) -> None:
        super().__init__(alpha, score_thr, target_weight, target_losses)
        self._check_range(domain_weight=domain_weight)
        self.domain_weight = domain_weight
        self.augment = StrongAugmentation()

    def _check_setup(self, runner: Runner, student: nn.Module) -> None:
        if not isinstance(student, AdversarialDetector):
            raise GeoShiftError(
                "AdaptiveTeacher needs model.type='AdversarialDetector', with the zoo detector as "
                f'model.detector_type, not {type(student).__name__}'
            )
        super()._check_setup(runner, student)

    def _prepare_batches(self, student: Any, source: dict, target: dict) -> None:
        preprocessor = student.data_preprocessor
        self._domain_inputs = []
        for batch in (source, target):
            batch['inputs'] = preprocessor.cast_data(batch['inputs'])
            self._domain_inputs.append(preprocessor(dict(inputs=batch['inputs']))['inputs'])
        unaugmented = source['inputs']
        super()._prepare_batches(student, source, target)
        source['inputs'] += unaugmented
        # Batch augmentations, such as YOLOX's, change boxes in place.
        source['data_samples'] += copy.deepcopy(source['data_samples'])

    def _compute_extra_losses(self, student: Any) -> dict[str, Tensor]:
        loss = self.domain_weight * student.compute_domain_loss(*self._domain_inputs)
        return dict(super()._compute_extra_losses(student), loss_domain=loss)
