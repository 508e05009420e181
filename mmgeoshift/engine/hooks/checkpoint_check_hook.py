"""Validate the checkpoint that a run loads."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.model import BaseTTAModel
from mmengine.runner import Runner
from torch import nn

from ...models.utils.checks import LoadReport
from ...utils.dist_utils import unwrap_model


class CheckpointCheckHook(Hook):
    """Reject a checkpoint that does not match the model, which mmengine only logs."""

    _report: LoadReport | None = None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """Normalize the checkpoint's keys and start a report. The model is not loaded yet."""
        model, self._report = _get_detector(runner), LoadReport()
        self._report.before_load(model, checkpoint.get('state_dict', checkpoint), '')
        self._handle = model.register_load_state_dict_post_hook(self._report.after_load)

    def before_train(self, runner: Runner) -> None:
        """Check the checkpoint, which may lack parameters that will be trained."""
        if self._report:
            self._report.drop_trainable_keys(_get_detector(runner))
        self._check_report(runner)

    def before_val(self, runner: Runner) -> None:
        """Check the checkpoint."""
        self._check_report(runner)

    def before_test(self, runner: Runner) -> None:
        """Check the checkpoint."""
        self._check_report(runner)

    def _check_report(self, runner: Runner) -> None:
        if self._report:
            self._handle.remove()
            self._report.check_complete(runner._load_from)
            self._report = None


def _get_detector(runner: Runner) -> nn.Module:
    model = unwrap_model(runner)
    return model.module if isinstance(model, BaseTTAModel) else model
