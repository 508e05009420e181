"""The registered hook that combines the checks of a run."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.runner import Runner

from ...models import GeoShiftDetector
from ...models.utils.checks import check_weights_loaded
from ...utils.dist_utils import unwrap_model
from ...utils.errors import GeoShiftError
from .checkpoint_check_hook import CheckpointCheckHook
from .dataset_check_hook import DatasetCheckHook
from .finite_check_hook import FiniteCheckHook
from .work_dir_hook import WorkDirHook


@HOOKS.register_module()
class GeoShiftGuard(CheckpointCheckHook, DatasetCheckHook, WorkDirHook, FiniteCheckHook):
    """Check the initial weights, datasets and work directory before a run, and losses during it.

    It works with any detector.
    """

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """Record the checkpoint's tensors and classes."""
        CheckpointCheckHook.after_load_checkpoint(self, runner, checkpoint)
        DatasetCheckHook.after_load_checkpoint(self, runner, checkpoint)

    def before_test(self, runner: Runner) -> None:
        """Check the weights and the test dataset."""
        CheckpointCheckHook.before_test(self, runner)
        DatasetCheckHook.before_test(self, runner)

    def before_train(self, runner: Runner) -> None:
        """Check the initial weights and the datasets, then lock the work directory."""
        model = unwrap_model(runner)
        if isinstance(model, GeoShiftDetector) and model.trainable != 'all':
            check_weights_loaded(model.load_report)
            if not any(param.requires_grad for param in model.parameters()):
                raise GeoShiftError(
                    'The aggregator has no trainable parameters. Skip stage 2, and set load_from '
                    'of stage 3 to the checkpoint of stage 1.'
                )
        CheckpointCheckHook.before_train(self, runner)
        DatasetCheckHook.before_train(self, runner)
        WorkDirHook.before_train(self, runner)
