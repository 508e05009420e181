"""Support distributed training without an accelerator, through gloo.

mmengine's launchers select a CUDA device, and ``Runner`` passes its index to
``DistributedDataParallel``, even where there is none. Neither call goes through a registry.
On a machine with an accelerator, nothing is patched, and ``init_gloo`` is called explicitly.
"""

from typing import Any

import mmengine.dist
import mmengine.runner.runner
import torch
from mmengine.device import get_device
from mmengine.dist import init_dist
from mmengine.model import MMDistributedDataParallel

_original_ddp_init = MMDistributedDataParallel.__init__


def init_gloo(launcher: str, backend: str = 'nccl', **kwargs: Any) -> None:
    """Call mmengine's ``init_dist`` with gloo, without selecting a CUDA device.

    Args:
        launcher: ``'pytorch'``, ``'slurm'`` or ``'mpi'``.
        backend: Ignored. ``Runner`` passes the config's value.
        **kwargs: Arguments of ``init_process_group``.
    """
    set_device = torch.cuda.set_device
    torch.cuda.set_device = lambda device: None
    try:
        init_dist(launcher, 'gloo', **kwargs)
    finally:
        torch.cuda.set_device = set_device


def _init_cpu_ddp(self: Any, *args: Any, device_ids: Any = None, **kwargs: Any) -> None:
    _original_ddp_init(self, *args, **kwargs)


if get_device() == 'cpu':
    mmengine.dist.init_dist = mmengine.runner.runner.init_dist = init_gloo  # type: ignore[assignment]
    MMDistributedDataParallel.__init__ = _init_cpu_ddp  # type: ignore[assignment,method-assign]
