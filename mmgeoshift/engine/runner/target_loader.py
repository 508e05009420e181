"""The dataloader of the unlabelled target domain, and the losses on its batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mmdet.models.detectors import BaseDetector
from mmdet.structures import SampleList
from mmengine.config import Config, ConfigDict
from torch import Tensor

from ...datasets.io.frame_loader import split_pipeline
from ...models import GeoShiftDetector
from ...utils.config_utils import remove_annotation_transforms
from ...utils.errors import GeoShiftError


@dataclass
class TargetBatch:
    """Preprocessed and pseudo-labelled target images.

    Args:
        inputs: Normalized, padded images of shape (B, 3, H, W).
        data_samples: One per image. ``gt_instances.bboxes`` is (N, 4), xyxy in input pixels.
        weight: Factor of the losses, lambda in Eq. 7.
        loss_keys: A loss is kept if its name contains one of these (Eq. 9).
    """

    inputs: Tensor
    data_samples: SampleList
    weight: float
    loss_keys: Sequence[str]

    def compute_losses(self, detector: BaseDetector) -> dict[str, Tensor]:
        """Compute the terms that this batch adds to the source losses.

        Args:
            detector: The student.

        Returns:
            Weighted scalar losses, each named ``target.*``.
        """
        is_geoshift = isinstance(detector, GeoShiftDetector)
        compute = detector.compute_target_losses if is_geoshift else detector.loss
        losses = compute(self.inputs, self.data_samples)
        _, terms = detector.parse_losses(losses)
        names = [name for name in losses if 'loss' in name]
        selected = [name for name in names if any(key in name for key in self.loss_keys)]
        if not selected:
            raise GeoShiftError(
                f'MeanTeacher.target_losses={list(self.loss_keys)} matches none of the '
                f"detector's losses: {names}"
            )
        return {f'target.{name}': self.weight * terms[name] for name in selected}


def build_target_loader_cfg(cfg: Config) -> ConfigDict:
    """Complete ``cfg.target_dataloader`` with defaults from the other dataloaders.

    Args:
        cfg: The training config.

    Returns:
        The config of an infinite, shuffled dataloader.
    """
    loader = ConfigDict(cfg.get('target_dataloader') or {})
    if not loader.get('dataset'):
        raise GeoShiftError(
            'MeanTeacher needs the target images. Add to the config: '
            "target_dataloader = dict(dataset=dict(data_root='path/to/images'))"
        )
    source_loader = cfg.get('train_dataloader') or {}
    loader.setdefault('batch_size', source_loader.get('batch_size', 2))
    loader.setdefault('num_workers', source_loader.get('num_workers', 0))
    loader.update(sampler=dict(type='InfiniteSampler', shuffle=True), batch_sampler=None)
    loader.dataset = ConfigDict({'type': 'ImageFolder', **loader.dataset})
    if 'pipeline' not in loader.dataset:
        loader.dataset.pipeline = _build_default_pipeline(cfg)
    return loader


def _build_default_pipeline(cfg: Config) -> list[dict[str, Any]]:
    """Add a flip to the test pipeline, so that the model adapts at its inference size."""
    dataset = (cfg.get('test_dataloader') or cfg.get('val_dataloader') or {}).get('dataset', {})
    if not dataset.get('pipeline'):
        raise GeoShiftError(
            'Set target_dataloader.dataset.pipeline: the config has no test pipeline to copy'
        )
    loading, transforms = split_pipeline(remove_annotation_transforms(dataset['pipeline']))
    return [*loading, dict(type='RandomFlip', prob=0.5), *transforms]
