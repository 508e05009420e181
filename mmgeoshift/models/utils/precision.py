"""Floating-point precision of the backbone, neck and aggregator."""

from contextlib import AbstractContextManager, nullcontext

import torch

PRECISIONS = ('fp32', 'bf16', 'auto')


def has_bf16(device: torch.device) -> bool:
    """Check for native bfloat16 support. Emulation is many times slower than fp32.

    Args:
        device: The device to query.

    Returns:
        Whether the device has bfloat16 instructions.
    """
    if device.type == 'cuda':
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == 'cpu' and torch.cpu.get_capabilities().get('avx512_bf16', False)


def autocast(precision: str, device: torch.device) -> AbstractContextManager[object]:
    """Create the autocast context for a precision.

    Args:
        precision: One of ``PRECISIONS``.
        device: The device of the computation.

    Returns:
        A bfloat16 context or, for fp32, a null context that keeps any enclosing autocast.
    """
    half = precision == 'bf16' or (precision == 'auto' and has_bf16(device))
    return torch.autocast(device.type, torch.bfloat16) if half else nullcontext()
