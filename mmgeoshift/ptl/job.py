"""Load and validate the settings, detector and data of a PTL run before any training."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope

from ..datasets.io.coco import build_coco_annotations, read_coco
from ..datasets.io.frame_source import FrameSource
from ..engine.hooks.exact_resume_hook import set_global_seeds
from ..inference.loading import check_inference, load_weights, read_checkpoint
from ..inference.predictor import Predictor
from ..inference.view_configs import check_resizable
from ..models.utils.checks import check_class_count, has_mask_head
from ..structures.annotated_image import AnnotatedImage
from ..utils.class_names import list_class_names
from ..utils.config_utils import get_type_name, list_schedulers
from ..utils.errors import GeoShiftError
from .features import check_feature_support
from .pool import PoolImage, read_pool
from .settings import PTLSettings, parse_settings


@dataclass(frozen=True)
class PTLJob:
    """The validated inputs of a PTL run.

    Attributes:
        settings: The config's ``ptl`` key.
        initial_detector: The config, and the weights from which training starts.
        real: Real training images.
        pool: Synthetic images.
        val: Validation images. May be empty.
        seed: The seed from which each step's seed is derived.
        real_frames: Loads ``real`` and ``val``.
        pool_frames: Loads ``pool`` and its translations.
        unmatched: By config key, the box count of each category that matches no class.
        ann_files: The COCO files that were read, by config key.
    """

    settings: PTLSettings
    initial_detector: Predictor
    real: Sequence[AnnotatedImage]
    pool: Sequence[PoolImage]
    val: Sequence[AnnotatedImage]
    seed: int
    real_frames: FrameSource
    pool_frames: FrameSource
    unmatched: dict[str, dict[str, int]] = field(default_factory=dict)
    ann_files: dict[str, Path] = field(default_factory=dict)

    def load_image(self, sample: AnnotatedImage) -> np.ndarray:
        """Load a real, synthetic or translated image as the detector's pipelines do."""
        frames = self.pool_frames if isinstance(sample, PoolImage) else self.real_frames
        return frames.load_image(sample)

    def get_fingerprint(self) -> dict[str, Any]:
        """Return the inputs that identify the run. run.json stores their digests by these keys."""
        inputs = self.initial_detector.get_fingerprint()
        # A run whose GAN diverged must be resumable with a lower learning rate.
        (inputs['config']['ptl'].get('translation') or {}).pop('lr', None)
        return inputs | {
            name: [(Path(image.path).name, build_coco_annotations(image, 0)) for image in images]
            for name, images in {'real set': self.real, 'pool': self.pool}.items()
        }

    def list_files(self) -> dict[str, list[str | Path]]:
        """Return the input files. run.json stores the digests of their content by these keys."""
        return {
            **{f'{key} annotation': [path] for key, path in self.ann_files.items()},
            'real image': [image.path for image in self.real],
            'validation image': [image.path for image in self.val],
            'pool image': [image.path for image in self.pool],
            'pool mask': [image.mask_file for image in self.pool if image.mask_file],
        }


def build_job(cfg: Config, config_file: str | Path, device: torch.device) -> PTLJob:
    """Validate a config, read its datasets and initialise its detector.

    Args:
        cfg: A training config with a ``ptl`` key.
        config_file: The config's path, for error messages.
        device: The detector's device.

    Returns:
        The job.
    """
    seed = (cfg.get('randomness') or {}).get('seed') or 0
    unmatched: dict[str, dict[str, int]] = defaultdict(dict)
    ann_files: dict[str, Path] = {}

    def read_dataset(key: str, classes: Sequence[str]) -> list[AnnotatedImage]:
        ann_files[key], image_directory = _get_dataset_paths(cfg, key)
        return read_coco(ann_files[key], image_directory, classes, unmatched[key])

    try:
        settings = parse_settings(PTLSettings, cfg.get('ptl'), 'ptl')
        if settings.method == 'naive_merge_transform' and settings.translation is None:
            raise GeoShiftError('naive_merge_transform needs a GAN. Set ptl.translation = dict()')
        _check_schedule(cfg)
        classes = list_class_names(
            (cfg.train_dataloader.dataset.get('metainfo') or {}).get('classes')
        )
        if not classes:
            raise GeoShiftError('train_dataloader.dataset.metainfo.classes is missing')
        real = read_dataset('train_dataloader', classes)
        if settings.shots:
            real = _sample_shots(real, settings.shots, seed)
        val = read_dataset('val_dataloader', classes) if cfg.get('val_dataloader') else []
    except GeoShiftError as error:
        raise GeoShiftError(f'{config_file}: {error}') from None
    pool = []
    if settings.method != 'real_only':
        pool = read_pool(settings.pool, classes, unmatched['ptl.pool'])
        ann_files['ptl.pool'] = Path(settings.pool.ann_file)

    detector = _init_detector(cfg, classes, device, seed)
    check_class_count(detector.model, classes)
    if has_mask_head(detector.model):
        raise GeoShiftError(f'{config_file}: model has a mask head, but ptl trains on boxes only')
    if settings.method == 'ptl' and settings.selection.strategy != 'random':
        check_feature_support(detector.model)
        check_resizable(cfg)  # The gap resizes the loaded images itself.
    real_frames = pool_frames = FrameSource.from_samples(
        [*real, *val], detector.pipeline.transforms
    )
    real_frames.check_bit_depth('train_dataloader')
    if pool:
        pool_frames = _open_pool_frames(pool, settings, cfg, real_frames)
    check_inference(detector, real_frames.first.image, config_file)
    unmatched = {key: counts for key, counts in unmatched.items() if counts}
    return PTLJob(
        settings, detector, real, pool, val, seed, real_frames, pool_frames, unmatched, ann_files
    )


def _open_pool_frames(
    pool: Sequence[PoolImage], settings: PTLSettings, cfg: Config, real_frames: FrameSource
) -> FrameSource:
    """Open the pool as training reads it. Pasting and translation support only 8-bit BGR."""
    is_pasted = settings.paste and settings.method != 'pretrain_finetune'
    image = real_frames.first.image
    if is_pasted and (image.dtype != np.uint8 or image.shape[2:] != (3,)):
        raise GeoShiftError(
            f'ptl.paste needs 8-bit images with 3 channels, and {real_frames.loader.name} gives '
            f'{image.dtype} of shape {image.shape}. Set ptl.paste=False.'
        )
    pipeline = settings.pool.pipeline or cfg.train_dataloader.dataset.pipeline
    pool_frames = FrameSource.from_samples(pool, () if is_pasted else pipeline)
    pool_frames.check_bit_depth('ptl.pool')
    if settings.translation and settings.method in ('ptl', 'naive_merge_transform'):
        for loader in (real_frames.loader, pool_frames.loader):
            if loader.is_custom or loader.intensity_range or loader.flags != cv2.IMREAD_COLOR:
                raise GeoShiftError(
                    "ptl.translation needs LoadImageFromFile(color_type='color') alone, and "
                    f'cannot apply this {loader.name}. Set ptl.translation=None.'
                )
    return pool_frames


def _check_schedule(cfg: Config) -> None:
    for key in ('train_dataloader', 'train_cfg', 'optim_wrapper'):
        if not cfg.get(key):
            raise GeoShiftError(f'the config has no {key}')
    max_iters = cfg.train_cfg.get('max_iters')
    if type(max_iters) is not int or max_iters < 1:
        raise GeoShiftError(
            'ptl needs an iteration-based loop, since the dataset grows with each round. Set '
            "train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=...)"
        )
    for scheduler in list_schedulers(cfg.get('param_scheduler')):
        if scheduler.get('by_epoch', True):
            raise GeoShiftError('ptl needs by_epoch=False in each entry of param_scheduler')
        if 'end' not in scheduler and scheduler.get('begin', 0) >= max_iters:
            raise GeoShiftError(
                f'param_scheduler: {get_type_name(scheduler)} has begin={scheduler["begin"]}, '
                f'but train_cfg.max_iters is {max_iters}'
            )


def _get_dataset_paths(cfg: Config, key: str) -> tuple[Path, Path]:
    """Return the annotation file and the image directory of the dataloader ``key``."""
    dataset = cfg[key].dataset
    if get_type_name(dataset) != 'CocoDataset' or not dataset.get('ann_file'):
        raise GeoShiftError(
            f'{key}.dataset must be one CocoDataset. mmgeoshift convert writes its ann_file.'
        )
    root = Path(dataset.get('data_root') or '').expanduser()
    image_prefix = (dataset.get('data_prefix') or {}).get('img', '')
    return root / dataset.ann_file, root / image_prefix


def _sample_shots(images: list[AnnotatedImage], shots: int, seed: int) -> list[AnnotatedImage]:
    """Sample images that have a box. For one seed, a smaller sample is a subset of a larger."""
    images = [image for image in images if len(image.boxes)]
    if shots > len(images):
        raise GeoShiftError(f'ptl.shots is {shots}, but only {len(images)} images have a box')
    return [images[i] for i in sorted(np.random.default_rng(seed).permutation(len(images))[:shots])]


def _init_detector(
    cfg: Config, classes: Sequence[str], device: torch.device, seed: int
) -> Predictor:
    init_default_scope(cfg.get('default_scope') or 'mmdet')
    MMLogger.get_instance(uuid.uuid4().hex, log_level='ERROR')  # init_weights logs every tensor.
    set_global_seeds(seed)
    detector = Predictor(cfg, classes, device)
    detector.model.init_weights()
    if cfg.get('load_from'):
        report = load_weights(detector.model, read_checkpoint(cfg.load_from)['state_dict'])
        report.drop_trainable_keys(detector.model)
        report.check_complete(cfg.load_from)
    return detector
