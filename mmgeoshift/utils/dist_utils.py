"""Helpers for distributed runs. Each also works in a single process."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmengine import dist
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from rich.progress import Progress

from ..compat.cpu_ranks import init_gloo
from .errors import GeoShiftError

LAUNCHERS = ('none', 'pytorch', 'slurm', 'mpi')


def init_distributed(launcher: str, device: str | torch.device | None = None) -> None:
    """Initialize the process group, unless it exists.

    Args:
        launcher: One of ``LAUNCHERS``. ``'none'`` does nothing.
        device: The device of the run. The CPU uses gloo, even on a machine with a GPU.
    """
    if launcher not in LAUNCHERS:
        raise GeoShiftError(f'launcher must be one of {", ".join(LAUNCHERS)}, not {launcher!r}')
    if launcher != 'none' and not dist.is_distributed():
        init_dist = init_gloo if str(device).partition(':')[0] == 'cpu' else dist.init_dist
        try:
            # The timeout covers the longest work that the main rank does alone.
            init_dist(launcher, timeout=4 * 3600)
        except KeyError as error:
            raise GeoShiftError(
                f'launcher={launcher!r} needs the environment variable {error}. Start the command '
                'through tools/dist_train.sh or tools/slurm_train.sh.'
            ) from error


def run_on_main_rank[Result](function: Callable[[], Result]) -> Result:
    """Call a function on the main rank while the other ranks wait.

    Args:
        function: Takes no arguments and returns a picklable value.

    Returns:
        That value, on every rank.
    """
    results: list[Any] = [function() if dist.is_main_process() else None]
    dist.broadcast_object_list(results)
    return results[0]


def map_across_ranks[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    progress: Progress | None = None,
    description: str = '',
) -> list[Result]:
    """Apply a function to items that are sharded across the ranks.

    Args:
        function: Maps an item to a picklable result.
        items: The same sequence on every rank.
        progress: Display for a progress bar over this rank's shard.
        description: Description of that bar.

    Returns:
        All results in the order of ``items``, on every rank.
    """
    rank, world_size = dist.get_dist_info()
    shard = items[rank::world_size]
    tracked = progress.track(shard, description=description) if progress else shard
    results = dist.all_gather_object([function(item) for item in tracked])
    return [results[index % world_size][index // world_size] for index in range(len(items))]


def resolve_device(name: str | None) -> torch.device:
    """Check that a device is usable.

    Args:
        name: A torch device name. ``None`` selects CUDA if it is available, else the CPU.

    Returns:
        The device, with its index if it is an accelerator.
    """
    name = name or ('cuda' if torch.cuda.is_available() else 'cpu')
    try:
        return torch.zeros(1, device=name).device
    except (AssertionError, ImportError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise GeoShiftError(f'device {name!r} cannot be used: {cause}') from error


def unwrap_model(runner: Runner) -> Any:
    """Return the model of ``runner`` without its ``DistributedDataParallel`` wrapper."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model
