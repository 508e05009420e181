"""Train a model in place, without logs, as one resumable step of a longer command."""

import io
import uuid
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from mmengine.dist import barrier, is_distributed
from mmengine.model import MMDistributedDataParallel
from mmengine.runner import Runner
from torch import nn

from ...utils.dist_utils import run_on_main_rank
from ...utils.fileio import remove_temp_files
from ..hooks.exact_resume_hook import ExactResume
from ..hooks.finite_check_hook import FiniteCheckHook
from ..optimizers.adam_sgd import enable_fused_adam

_CHECKPOINTS_PER_RUN = 8


class EmbeddedRunner(Runner):
    """A runner that keeps the model's weights and device."""

    def _init_model_weights(self) -> None:
        pass

    def _log_env(self, env_cfg: Any) -> None:
        pass  # Collecting the environment takes a second, and the log level would hide it.

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        """Wrap the model for distributed training on its current device."""
        if not self.distributed:
            return model
        param = next(model.parameters())
        device_ids = None if param.is_cpu else [param.device]
        return MMDistributedDataParallel(
            model, device_ids=device_ids, broadcast_buffers=False, find_unused_parameters=True
        )


def train_in_place(
    model: nn.Module,
    work_dir: Path,
    max_iters: int,
    seed: int,
    hooks: Sequence[Any],
    total_iters: int = 0,
    **cfg: Any,
) -> Path:
    """Train a model, and resume from the latest checkpoint if there is one.

    Args:
        model: The model. It is updated in place and left in evaluation mode.
        work_dir: Directory of the checkpoints.
        max_iters: Number of iterations.
        seed: Seed of all random draws.
        hooks: Custom hooks or their configs.
        total_iters: The length of a longer schedule of which this is a part. Checkpoints are then
            spaced for that.
        cfg: Other arguments of ``Runner``: ``train_dataloader``, ``optim_wrapper`` and so on.

    Returns:
        The path of the final checkpoint.
    """
    checkpoint = run_on_main_rank(lambda: _find_latest_checkpoint(work_dir))
    interval = max(1, max(max_iters, total_iters) // _CHECKPOINTS_PER_RUN)
    # Checkpoints must fall between optimizer steps: accumulated gradients are not saved.
    interval *= cfg['optim_wrapper'].get('accumulative_counts', 1)
    cfg['optim_wrapper'] = enable_fused_adam(cfg['optim_wrapper'])
    hook_cfg = dict(type='CheckpointHook', by_epoch=False, interval=interval, max_keep_ckpts=1)
    with redirect_stdout(io.StringIO()):  # pycocotools prints as it loads.
        EmbeddedRunner(
            model,
            str(work_dir),
            train_cfg=dict(by_epoch=False, max_iters=max_iters),
            default_hooks=dict(checkpoint=hook_cfg, logger=None, sampler_seed=None),
            custom_hooks=[ExactResume(), FiniteCheckHook(), *hooks],
            load_from=checkpoint,
            resume=checkpoint is not None,
            launcher='pytorch' if is_distributed() else 'none',
            default_scope='mmdet',
            randomness=dict(seed=seed),
            log_level='ERROR',
            experiment_name=uuid.uuid4().hex,
            **cfg,
        ).train()
    barrier()
    model.eval()
    return work_dir / f'iter_{max_iters}.pth'


def _find_latest_checkpoint(work_dir: Path) -> str | None:
    """Search by name: the absolute path in ``last_checkpoint`` is stale if the directory moved."""
    remove_temp_files(work_dir)
    paths = sorted(work_dir.glob('iter_*.pth'), key=lambda path: int(path.stem.split('_')[1]))
    return str(paths[-1]) if paths else None
