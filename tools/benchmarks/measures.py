"""Measure the time, memory and FLOPs of a workload."""

import ctypes
import math
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.flop_counter import FlopCounterMode

Workload = Callable[[], Any]


def _count_conv_flops(*args: Any, out_shape: torch.Size, **kwargs: Any) -> int:
    """Count the FLOPs of a fused oneDNN convolution, whose weight is its last 4D argument."""
    weight_shape = [arg for arg in args if isinstance(arg, torch.Size) and len(arg) == 4][-1]
    return 2 * out_shape.numel() * math.prod(weight_shape[1:])


_FUSED_CONV_FORMULAS = dict.fromkeys(
    (torch.ops.mkldnn._convolution_pointwise, torch.ops.mkldnn._convolution_pointwise_),
    _count_conv_flops,
)


@dataclass
class Cost:
    """Measurements of one workload.

    Args:
        flops: Floating-point operations in one run.
        peak_bytes: Increase in peak memory during the first run.
        seconds: Duration of each timed run.
    """

    flops: float
    peak_bytes: int
    seconds: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        """Median duration in seconds."""
        return median(self.seconds)


def measure_interleaved(
    workloads: Mapping[str, Workload], repeats: int, device: torch.device
) -> dict[str, Cost]:
    """Count FLOPs and memory in a warm-up run, then time the workloads in round-robin order.

    Args:
        workloads: Functions by name. In each round, all get the same seed.
        repeats: Number of timed runs of each.
        device: The device on which they run.

    Returns:
        The measurements by name.
    """
    costs = {}
    for name, workload in workloads.items():
        torch.manual_seed(0)
        before = _reset_peak_bytes(device)
        with FlopCounterMode(display=False, custom_mapping=_FUSED_CONV_FORMULAS) as counter:
            workload()
        costs[name] = Cost(counter.get_total_flops(), _get_peak_bytes(device) - before)
    # A GPU needs two more warm-up runs to load kernels and fill its memory pools.
    for repeat in range(-2 if device.type == 'cuda' else 0, repeats):
        for name, workload in workloads.items():
            torch.manual_seed(abs(repeat))
            start = time.perf_counter()
            workload()
            if device.type == 'cuda':
                torch.cuda.synchronize(device)
            if repeat >= 0:
                costs[name].seconds.append(time.perf_counter() - start)
    return costs


def _reset_peak_bytes(device: torch.device) -> int:
    if device.type == 'cuda':
        torch.cuda.reset_peak_memory_stats(device)
    else:
        ctypes.CDLL(None).malloc_trim(0)  # Reused free memory would not raise the peak.
        Path('/proc/self/clear_refs').write_text('5')
    return _get_peak_bytes(device)


def _get_peak_bytes(device: torch.device) -> int:
    if device.type == 'cuda':
        torch.cuda.synchronize(device)
        return torch.cuda.max_memory_allocated(device)
    return 1024 * int(re.findall(r'VmHWM:\s*(\d+)', Path('/proc/self/status').read_text())[0])


def measure_saved_bytes(workload: Workload, model: nn.Module) -> int:
    """Measure the memory that autograd saves for the backward pass.

    Args:
        workload: A function that runs a forward pass.
        model: The model, whose own tensors are excluded.

    Returns:
        The total size in bytes.
    """
    model_storages = {
        StorageWeakRef(tensor.untyped_storage()) for tensor in model.state_dict().values()
    }
    sizes = {}

    def record_size(tensor: Tensor) -> None:
        sizes[StorageWeakRef(tensor.untyped_storage())] = tensor.untyped_storage().nbytes()

    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda _: torch.empty(0)):
        workload()
    return sum(size for storage, size in sizes.items() if storage not in model_storages)
