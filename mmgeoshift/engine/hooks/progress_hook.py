"""A progress bar for a training run."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from rich.progress import Progress


class ProgressHook(Hook):
    """Advance a task of a live ``rich`` display at each iteration.

    Args:
        progress: The display.
        description: Title of the task.
    """

    def __init__(self, progress: Progress, description: str) -> None:
        self.progress = progress
        self.task = progress.add_task(description, total=None)

    def before_train(self, runner: Runner) -> None:
        """Set the task's total, and its start for a resumed run."""
        self.progress.reset(self.task, completed=runner.iter, total=runner.max_iters)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        """Advance the task."""
        self.progress.update(self.task, completed=runner.iter + 1)
