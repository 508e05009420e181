"""Workarounds for upstream, one per module with its reason. Importing applies the global ones."""

from . import _mmgeoshift_finder, checkpoints, cpu_ranks, paramwise, saving

__all__ = ['_mmgeoshift_finder', 'checkpoints', 'cpu_ranks', 'paramwise', 'saving']

_mmgeoshift_finder.install()
_mmgeoshift_finder.restore_find_loader()  # A compiled mmcv never reaches the finder.
