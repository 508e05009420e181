"""Let a hook supply the batches of an ``IterBasedTrainLoop``.

On resume, mmengine loads and discards one batch per past iteration. A registered loop cannot
replace that: ``train_cfg = dict(by_epoch=False)`` builds the stock class without the registry.
"""

from typing import Any

from mmengine.runner import Runner


class _EmptyBatchIterator:
    """Yields empty batches, so that skipping past iterations loads nothing."""

    def __next__(self) -> dict[str, Any]:
        return {}

    def skip_iter(self, iter_count: int) -> None:
        """Do nothing. The onedl fork calls this instead of ``next`` to skip iterations."""


class _DatasetReference:
    """Deep-copies to the dataset itself, since ``build_dataloader`` deep-copies its config."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __deepcopy__(self, memo: Any) -> Any:
        return self.dataset


def detach_train_dataloader(runner: Runner) -> Any:
    """Make the loop yield empty dicts, which the caller must fill in ``before_train_iter``.

    Args:
        runner: A runner whose ``IterBasedTrainLoop`` is built.

    Returns:
        The training dataloader, or its config with the dataset that is already built.
    """
    loop: Any = runner.train_loop
    loop.dataloader_iterator = _EmptyBatchIterator()
    # The loop's own sampler is partly consumed, and was seeded before the checkpoint loaded.
    loader = runner._train_dataloader
    if isinstance(loader, dict):
        return dict(loader, dataset=_DatasetReference(loop.dataloader.dataset))
    return loader
