"""Protect the checkpoints in a training run's work directory."""

from contextlib import ExitStack
from pathlib import Path

from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...compat.saving import make_checkpoint_hooks_atomic
from ...utils.fileio import lock_directory
from ...utils.work_dir import check_no_checkpoints


class WorkDirHook(Hook):
    """Lock the work directory during training, and reject one that belongs to another run."""

    def __init__(self) -> None:
        self._exit_stack = ExitStack()

    def before_train(self, runner: Runner) -> None:
        """Acquire the lock."""
        if runner.iter == 0:
            check_no_checkpoints(Path(runner.work_dir))
        if is_main_process():
            self._exit_stack.enter_context(lock_directory(Path(runner.work_dir)))
        make_checkpoint_hooks_atomic(runner)

    def after_run(self, runner: Runner) -> None:
        """Release the lock."""
        self._exit_stack.close()
