"""Make every random draw a function of the seed, the rank and the iteration.

A resumed run then needs no saved random state, and skips past batches without loading them.
"""

import random
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop, Runner
from torch.utils.data import DataLoader, Dataset

from ...compat.train_loop import detach_train_dataloader
from ...utils.dist_utils import run_on_main_rank
from ...utils.errors import GeoShiftError


class RandomStream(IntEnum):
    """Independent random streams of one iteration. The values are part of the seed."""

    MODEL, SOURCE, TARGET = range(3)


def set_global_seeds(*key: int) -> None:
    """Seed the global generators of Python, numpy and torch.

    Args:
        key: Non-negative integers, the entropy of a ``numpy.random.SeedSequence``.
    """
    python_seed, numpy_seed, torch_seed = np.random.SeedSequence(key).generate_state(3).tolist()
    random.seed(python_seed)
    np.random.seed(numpy_seed)
    torch.manual_seed(torch_seed)


class _SeededBatchDataset(Dataset):
    """Maps ``(iteration, indices)`` to samples that do not depend on the worker process."""

    def __init__(self, dataset: Any, *key: int) -> None:
        self.dataset, self.key = dataset, key

    def __getitem__(self, batch: tuple[int, Sequence[int]]) -> list[Any]:
        iteration, indices = batch
        set_global_seeds(*self.key, iteration)
        return [self.dataset[index] for index in indices]


def _iterate_batch_indices(batch_sampler: Any) -> Iterator[Sequence[int]]:
    sampler: Any = getattr(batch_sampler, 'sampler', None)
    for epoch in count():
        if hasattr(sampler, 'set_epoch'):
            sampler.set_epoch(epoch)
        indices = None
        for indices in batch_sampler:
            yield indices
        if indices is None:
            raise GeoShiftError('The training dataset has fewer images than batch_size')


def iterate_seeded_batches(runner: Runner, loader: Any, stream: RandomStream) -> Iterator[Any]:
    """Load batches that depend only on the seed, the rank and the iteration.

    Args:
        runner: Provides the seed, the rank and the first iteration.
        loader: A dataloader or its config.
        stream: The random stream of the dataset's transforms.

    Returns:
        An infinite iterator that starts with the batch of ``runner.iter``.
    """
    seed = run_on_main_rank(lambda: runner.seed)
    loader = Runner.build_dataloader(loader, seed=seed)
    dataset = _SeededBatchDataset(loader.dataset, seed, runner.rank, stream)
    sampler = islice(enumerate(_iterate_batch_indices(loader.batch_sampler)), runner.iter, None)
    keys = ('collate_fn', 'num_workers', 'prefetch_factor', 'pin_memory')
    options = {key: getattr(loader, key) for key in keys}
    return iter(DataLoader(dataset, batch_size=None, sampler=sampler, **options))


@HOOKS.register_module()
class ExactResume(Hook):
    """Make a resumed CPU run end with the same weights as an uninterrupted one.

    ``MeanTeacher`` registers it automatically. It has no effect on an epoch-based loop.
    """

    priority = 'HIGHEST'
    _batches: Iterator[Any] | None = None

    def before_train(self, runner: Runner) -> None:
        """Replace the loop's batches with seeded ones."""
        if isinstance(runner.train_loop, IterBasedTrainLoop):
            loader = detach_train_dataloader(runner)
            self._batches = iterate_seeded_batches(runner, loader, RandomStream.SOURCE)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        """Fill the empty ``data_batch``, and seed the model's random draws."""
        if self._batches is not None:
            data_batch.update(next(self._batches))
            set_global_seeds(runner.seed, runner.rank, RandomStream.MODEL, runner.iter)

    def after_train(self, runner: Runner) -> None:
        """Stop the dataloader's workers."""
        self._batches = None
