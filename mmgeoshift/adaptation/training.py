"""A short fine-tuning schedule that works for any zoo detector."""

from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.dist import get_rank, get_world_size
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.data import DataLoader

from ..datasets.crops import CropDataset
from ..engine import MeanTeacher
from ..engine.runner.embedded_runner import train_in_place
from ..utils.config_utils import get_type_name
from .effort import BATCH_SIZE

# Each time that a pseudo-label is used, it is kept if it scores above a new draw from this range.
SCORE_THR_RANGE = (0.15, 0.85)
_DEFAULT_LR, _MAX_LR = 1e-4, 2e-4


class FreezeBatchNormHook(Hook):
    """Freeze the BatchNorm statistics, which a small batch of crops would estimate poorly."""

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        """Put every BatchNorm layer in evaluation mode."""
        for module in runner.model.modules():
            if isinstance(module, _BatchNorm):
                module.eval()


def fine_tune(
    model: Any,
    cfg: Config,
    crops: CropDataset,
    work_dir: Path,
    hook: Hook,
    with_decay: bool,
    total_steps: int,
) -> None:
    """Train a model in place for one epoch with AdamW, and leave it with its averaged weights.

    Args:
        model: The detector to train.
        cfg: The base detector's config, which provides optimizer settings.
        crops: The samples of all ranks, a multiple of the total batch size.
        work_dir: The checkpoint directory. Training resumes from its last checkpoint.
        hook: An additional hook, such as a progress bar.
        with_decay: Whether the learning rate decays to 0, as it should if no training follows.
        total_steps: The iterations of all rounds, which set the checkpoint interval.
    """
    steps = len(crops) // (BATCH_SIZE * get_world_size())
    model.data_preprocessor.batch_augments = None  # YOLOX's would override the sampled sizes.
    # Give each rank consecutive indices, so that its batches mix all datasets of `crops`.
    batches = torch.arange(len(crops)).view(steps, -1, BATCH_SIZE)[:, get_rank()].tolist()
    # The average spans about a fifth of the run.
    mean_teacher = MeanTeacher(
        alpha=max(0, 1 - 5 / steps),
        score_thr=SCORE_THR_RANGE,
        color_jitter={},
        pseudo_labels='offline',
    )
    schedulers = [dict(type='LinearLR', by_epoch=False, start_factor=0.1, end=steps // 20 + 2)]
    if with_decay:
        schedulers.append(dict(type='CosineAnnealingLR', by_epoch=False, end=steps))
    train_in_place(
        *(model, work_dir, steps, crops.seed, [FreezeBatchNormHook(), mean_teacher, hook]),
        total_iters=total_steps,
        train_dataloader=DataLoader(crops, batch_sampler=batches, collate_fn=pseudo_collate),
        optim_wrapper=_build_optim_wrapper_cfg(cfg.get('optim_wrapper') or {}),
        param_scheduler=schedulers,
    )
    model.load_state_dict(mean_teacher.teacher.state_dict())


def _build_optim_wrapper_cfg(base_cfg: dict[str, Any]) -> dict[str, Any]:
    """Use AdamW, whose learning rate transfers between detectors, and reuse any Adam settings."""
    lr, paramwise_cfg = _DEFAULT_LR, None
    if 'Adam' in get_type_name(base_cfg.get('optimizer') or dict(type='')):
        lr = min(base_cfg['optimizer'].get('lr', lr), _MAX_LR)
        paramwise_cfg = None if 'constructor' in base_cfg else base_cfg.get('paramwise_cfg')
    adamw = dict(type='AdamW', lr=lr, weight_decay=1e-4)
    return dict(optimizer=adamw, paramwise_cfg=paramwise_cfg, clip_grad=base_cfg.get('clip_grad'))
