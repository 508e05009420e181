"""Train the detector on real and rendered images with the config's own recipe."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from torch import nn

from ..compat.checkpoints import load_from_local
from ..datasets.io.coco import build_coco_dataset
from ..engine.runner.embedded_runner import train_in_place
from ..geometry.boxes import compute_box_sizes
from ..structures.annotated_image import AnnotatedImage
from ..utils.config_utils import get_type_name, list_schedulers
from ..utils.dist_utils import run_on_main_rank
from ..utils.fileio import write_json
from .job import PTLJob

_SIZE_QUANTILES = torch.linspace(0.025, 0.975, 20)
_MAX_PASTED_OBJECTS = 8
_PASTE_PROB = 0.8  # Pretraining without any real image scores lower.
_POST_PASTE_TRANSFORMS = ('RandomFlip', 'PhotoMetricDistortion', 'Pad', 'PackDetInputs')


def scale_schedule(param_scheduler: Any, factor: float) -> list[dict[str, Any]]:
    """Stretch a learning rate schedule along the iteration axis.

    Args:
        param_scheduler: One scheduler config, a list of them, or None.
        factor: Multiplier of every iteration count.

    Returns:
        Scaled copies of the scheduler configs.
    """
    schedulers = list_schedulers(param_scheduler)
    for scheduler in schedulers:
        for key in scheduler.keys() & {'end', 'T_max', 'step_size', 'total_steps'}:
            scheduler[key] = math.ceil(scheduler[key] * factor)
        if 'begin' in scheduler:
            scheduler['begin'] = math.floor(scheduler['begin'] * factor)
        if 'milestones' in scheduler:
            scheduler['milestones'] = [math.ceil(step * factor) for step in scheduler['milestones']]
    return schedulers


def get_warmup_schedulers(param_scheduler: Any) -> list[dict[str, Any]]:
    """Extract the warm-up of a learning rate schedule.

    Args:
        param_scheduler: One scheduler config, a list of them, or None.

    Returns:
        Copies of the ``LinearLR`` configs that increase the learning rate.
    """
    return [
        scheduler
        for scheduler in list_schedulers(param_scheduler)
        if get_type_name(scheduler) == 'LinearLR'
        and scheduler.get('start_factor', 0) < scheduler.get('end_factor', 1)
    ]


def _build_paste_pipeline(job: PTLJob, ann_file: str) -> list[Any]:
    """Insert ``PasteRendered`` into the real pipeline, after its resizing and cropping."""
    detector = job.initial_detector
    scale = detector.pipeline.get_scale_factor
    boxes = [image.boxes * torch.tensor(scale(image.size)).repeat(2) for image in job.real]
    sizes = compute_box_sizes(torch.cat(boxes))
    paste = dict(
        type='PasteRendered',
        ann_file=ann_file,
        classes=list(detector.classes),
        sizes=[round(size, 1) for size in sizes.quantile(_SIZE_QUANTILES).tolist()],
        count=min(math.ceil(len(sizes) / len(job.real)), _MAX_PASTED_OBJECTS),
        prob=_PASTE_PROB,
    )
    pipeline = detector.cfg.train_dataloader.dataset.pipeline
    names = map(get_type_name, pipeline)
    index = 1 + max(i for i, name in enumerate(names) if name not in _POST_PASTE_TRANSFORMS)
    return [*pipeline[:index], paste, *pipeline[index:]]


def build_train_config(
    job: PTLJob, real: Sequence[AnnotatedImage], rendered: Sequence[AnnotatedImage], stage_dir: Path
) -> Config:
    """Copy the job's config, and replace its training set.

    Args:
        job: The run's inputs.
        real: Real training images.
        rendered: Synthetic training images.
        stage_dir: Directory to which the COCO files of both are written.

    Returns:
        A training config without the ``ptl`` key.
    """
    cfg, classes = copy.deepcopy(job.initial_detector.cfg), job.initial_detector.classes
    dataset = cfg.train_dataloader.dataset

    def write_annotations(name: str, images: Sequence[AnnotatedImage]) -> str:
        path = stage_dir.absolute() / f'{name}.json'
        images = [replace(image, path=str(Path(image.path).absolute())) for image in images]
        run_on_main_rank(lambda: write_json(path, build_coco_dataset(images, classes)))
        return str(path)

    splits = dict(real=(real, dataset.pipeline))
    if job.settings.paste and real and rendered:
        splits['real'] = real, _build_paste_pipeline(job, write_annotations('rendered', rendered))
    else:
        splits['rendered'] = rendered, job.settings.pool.pipeline or dataset.pipeline
    base_dataset = dict(dataset, data_root=None, data_prefix=dict(img=''))
    datasets = [
        dict(base_dataset, ann_file=write_annotations(name, images), pipeline=pipeline)
        for name, (images, pipeline) in splits.items()
        if images
    ]
    cfg.train_dataloader.dataset = dict(type='ConcatDataset', datasets=datasets)
    # Grouping by aspect ratio would put real and rendered images in separate batches.
    cfg.train_dataloader.update(sampler=dict(type='InfiniteSampler'), batch_sampler=None)
    cfg.pop('ptl')
    return cfg


def train_model(
    model: nn.Module, cfg: Config, schedule_factor: float, work_dir: Path, seed: int, hook: Hook
) -> int:
    """Train a detector in place.

    Args:
        model: The detector.
        cfg: The result of ``build_train_config``.
        schedule_factor: Length of the training relative to the config's schedule.
        work_dir: Directory of the checkpoints, from which an interrupted call resumes.
        seed: Random seed.
        hook: A hook to run after the config's ``custom_hooks``.

    Returns:
        The number of iterations.
    """
    max_iters = math.ceil(schedule_factor * cfg.train_cfg.max_iters)
    checkpoint = train_in_place(
        *(model, work_dir, max_iters, seed, [*(cfg.get('custom_hooks') or ()), hook]),
        train_dataloader=cfg.train_dataloader,
        optim_wrapper=copy.deepcopy(cfg.optim_wrapper),
        param_scheduler=scale_schedule(cfg.get('param_scheduler'), schedule_factor) or None,
        auto_scale_lr=cfg.get('auto_scale_lr'),
    )
    # An EMAHook writes the averaged weights to the checkpoint only.
    model.load_state_dict(load_from_local(str(checkpoint), 'cpu')['state_dict'])
    return max_iters
