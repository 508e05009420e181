"""Allocation and batch splitting that avoid page faults on a CPU.

glibc serves each allocation of 32 MiB or more with a new mapping, whose page faults cost more than
most layers. Large batches are therefore split, and large outputs use huge pages.
"""

import ctypes
import math
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

MAX_CHUNK_NUMEL = 7 * 2**20
# By mallopt parameter (M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD), the values inside and after
# retain_freed_memory. The latter are the limits of glibc's own adjustment. A thread's heaps have
# 64 MiB, and are unmapped when they are free unless M_TOP_PAD is at least that.
_MALLOC_OPTIONS = {-1: (2**30, 2**26), -2: (2**26, 2**17), -3: (2**26, 2**25)}


def is_tracing() -> bool:
    """Return whether ``torch.jit.trace``, ``torch.export`` or ``torch.compile`` is recording."""
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Make glibc reuse the activations' pages for the next frame, and release them at the end.

    It does nothing with another C library, or if an environment variable configures ``malloc``.
    """
    is_configured = any(name.startswith(('MALLOC_', 'GLIBC_TUNABLES')) for name in os.environ)
    if is_configured or platform.libc_ver()[0] != 'glibc':
        yield
        return
    libc = ctypes.CDLL(None)
    for parameter, (value, _) in _MALLOC_OPTIONS.items():
        libc.mallopt(parameter, value)
    try:
        yield
    finally:
        for parameter, (_, value) in _MALLOC_OPTIONS.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)


def allocate_maps(like: Tensor, batch: int, channels: int, height: int, width: int) -> Tensor:
    """Allocate feature maps through numpy, which requests huge pages, unlike torch.

    Args:
        like: A tensor with the required dtype.
        batch: Batch size B.
        channels: Number of channels C.
        height: Height H.
        width: Width W.

    Returns:
        An uninitialised channels-last CPU tensor of shape (B, C, H, W).
    """
    num_bytes = batch * height * width * channels * like.element_size()
    memory = torch.from_numpy(np.empty(num_bytes, np.uint8)).view(like.dtype)
    # Detach, because autograd restricts in-place changes to a view.
    return memory.view(batch, height, width, channels).permute(0, 3, 1, 2).detach()


def flatten_cells(maps: Tensor) -> Tensor:
    """Flatten feature maps to one row per cell.

    Args:
        maps: Features of shape (B, C, H, W).

    Returns:
        A (B * H * W, C) tensor, which is a view if ``maps`` is channels-last.
    """
    return maps.permute(0, 2, 3, 1).contiguous().flatten(0, 2)


def is_frozen_norm(norm: nn.Module) -> bool:
    """Check for a BatchNorm that uses its running statistics.

    Args:
        norm: Any module.

    Returns:
        Whether it is a BatchNorm in eval mode with running statistics.
    """
    return isinstance(norm, _BatchNorm) and not norm.training and norm.running_var is not None


def has_frozen_norms(model: nn.Module) -> bool:
    """Check that a module processes the samples of a batch independently.

    Args:
        model: The module to search recursively.

    Returns:
        Whether every BatchNorm in it is frozen.
    """
    return all(is_frozen_norm(m) for m in model.modules() if isinstance(m, _BatchNorm))


def split_batch(batch: Tensor, sample_numel: int, model: nn.Module) -> tuple[Tensor, ...]:
    """Split a CPU batch so that no activation exceeds ``MAX_CHUNK_NUMEL`` elements.

    Args:
        batch: Input of shape (B, ...).
        sample_numel: Number of elements in one sample's largest activation.
        model: The module that processes the batch. If it uses batch statistics, the
            batch is not split.

    Returns:
        Chunks along dimension 0.
    """
    chunk_size = max(1, MAX_CHUNK_NUMEL // sample_numel)
    if is_tracing() or not batch.is_cpu or len(batch) <= chunk_size:
        return (batch,)
    num_chunks = math.ceil(len(batch) / chunk_size) if has_frozen_norms(model) else 1
    return batch.tensor_split(num_chunks)


def concat_chunks(chunks: Sequence[Tensor]) -> Tensor:
    """Concatenate the outputs for the chunks of :func:`split_batch`.

    Args:
        chunks: Features, each of shape (b, C, H, W).

    Returns:
        Features of shape (B, C, H, W).
    """
    if len(chunks) == 1:
        return chunks[0]
    if chunks[0].requires_grad or not chunks[0].is_cpu:
        return torch.cat(list(chunks))
    out = allocate_maps(chunks[0], sum(map(len, chunks)), *chunks[0].shape[1:])
    return torch.cat(list(chunks), out=out)
