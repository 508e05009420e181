"""Stop a run whose losses or weights are not finite."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...models.utils.checks import check_finite, check_finite_losses
from ...utils.dist_utils import unwrap_model


class FiniteCheckHook(Hook):
    """Stop a run that diverges, before it replaces a valid checkpoint.

    Unlike mmdet's ``CheckInvalidLossHook``, it names the term and also checks the parameters.
    """

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        """Check the losses."""
        check_finite_losses(outputs)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """Check the parameters, since a finite loss can have an infinite gradient."""
        check_finite(dict(unwrap_model(runner).named_parameters()))
