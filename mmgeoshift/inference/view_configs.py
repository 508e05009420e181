"""Derive configs with another test size, intensity range or views, and count backbone pixels."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import cv2
import torch
from mmengine.config import Config, ConfigDict

from ..datasets.io.frame_loader import (
    MAPPING_TYPE,
    FrameLoader,
    build_mapped_pipeline,
    split_pipeline,
)
from ..datasets.io.intensity import IntensityRange
from ..geometry.boxes import Size, pad_to_divisor
from ..models.detectors.multi_view import get_canvas_divisor, get_pad_val
from ..structures.view import View
from ..utils.config_utils import get_inner_dataset, get_third_party_imports, get_type_name
from ..utils.errors import GeoShiftError
from .frame_pipeline import FramePipeline

_RESIZES = ('Resize', 'FixScaleResize')
_SUPPORTED = (*_RESIZES, 'Pad', 'LoadAnnotations', 'LoadPanopticAnnotations', 'PackDetInputs')


def check_resizable(cfg: Config) -> None:
    """Check that ``build_resized_config`` supports every transform of the test pipeline.

    Args:
        cfg: A config with a ``test_dataloader``.

    Raises:
        GeoShiftError: If the pipeline does more than load, resize, pad and pack.
    """
    _, transforms = split_pipeline(get_inner_dataset(cfg.test_dataloader).pipeline)
    for name in map(get_type_name, transforms):
        if name not in _SUPPORTED:
            raise GeoShiftError(
                f'test_dataloader.dataset.pipeline: the transform {name} is not supported. '
                f'After loading the image, it may contain only {", ".join(_SUPPORTED)}.'
            )


def build_resized_config(base_cfg: Config, zoom: float) -> Config:
    """Scale the test size of a config.

    Args:
        base_cfg: A config that passes ``check_resizable``. It is not modified.
        zoom: The factor applied to the test height and width.

    Returns:
        A copy whose test and validation pipelines resize to the new size.
    """
    cfg = copy.deepcopy(base_cfg)
    if zoom != 1:
        pipeline = get_inner_dataset(cfg.test_dataloader).pipeline
        _set_test_pipeline(cfg, _scale_pipeline(pipeline, zoom))
    return cfg


def build_mapped_config(base_cfg: Config, intensity_range: IntensityRange | None) -> Config:
    """Put the intensity mapping of a ``FrameSource`` into the config of an 8-bit detector.

    Args:
        base_cfg: A config with a ``test_dataloader``. It is not modified.
        intensity_range: The values that become 0 and 255, or None for no change.

    Returns:
        A copy whose test and validation pipelines apply ``MapIntensityRange``.
    """
    cfg = copy.deepcopy(base_cfg)
    if intensity_range:
        pipeline = get_inner_dataset(cfg.test_dataloader).pipeline
        _set_test_pipeline(cfg, build_mapped_pipeline(pipeline, intensity_range))
        cfg.custom_imports = dict(imports=[*get_third_party_imports(cfg), 'mmgeoshift'])
    return cfg


def build_stock_mapping_config(base_cfg: Config) -> Config:
    """Replace any ``MapIntensityRange`` by mmcv's ``Normalize``, which needs no mmgeoshift.

    ``Normalize`` does not clip, and maps 8-bit images too, so the result is for raw frames only.

    Args:
        base_cfg: A config with a ``test_dataloader``. It is not modified.

    Returns:
        A copy.
    """
    cfg = copy.deepcopy(base_cfg)
    loading, steps = split_pipeline(get_inner_dataset(cfg.test_dataloader).pipeline)
    if get_type_name(loading[-1]) == MAPPING_TYPE:
        loader, low, high = FrameLoader(loading), loading[-1]['low'], loading[-1]['high']
        channels = 3 if loader.flags & cv2.IMREAD_COLOR else 1
        mean, std = [low] * channels, [(high - low) / 255] * channels
        loading[0]['color_type'] = loader.flags | cv2.IMREAD_ANYDEPTH
        loading[-1] = dict(type='Normalize', mean=mean, std=std, to_rgb=False)
        for step in steps:
            if get_type_name(step) in _RESIZES:
                step.update(backend='cv2')  # Pillow resizes only uint8.
        _set_test_pipeline(cfg, [*loading, *steps])
    return cfg


def _set_test_pipeline(cfg: Config, pipeline: list[Any]) -> None:
    for loader in filter(None, (cfg.test_dataloader, cfg.get('val_dataloader'))):
        get_inner_dataset(loader).pipeline = copy.deepcopy(pipeline)
    if 'test_pipeline' in cfg:
        cfg.test_pipeline = pipeline


def _scale_pipeline(pipeline: Sequence[Any], zoom: float) -> list[Any]:
    loading, steps = split_pipeline(copy.deepcopy(pipeline))
    # OpenCV does not antialias, but Pillow resizes only uint8.
    use_pillow = FrameLoader(loading).is_8_bit
    if use_pillow:
        loading[0].pop('to_float32', None)  # The data preprocessor casts anyway.
    if not any(get_type_name(step) in _RESIZES for step in steps):
        steps.insert(0, ConfigDict(type='Resize', scale_factor=1.0, keep_ratio=True))
    for step in steps:
        if get_type_name(step) in _RESIZES:
            key = 'scale' if step.get('scale') else 'scale_factor'
            values = torch.tensor(step[key], dtype=torch.float64).expand(2) * zoom
            step[key] = tuple((values.round().int() if key == 'scale' else values).tolist())
            if use_pillow:
                step.update(backend='pillow', interpolation='bilinear')
        elif get_type_name(step) == 'Pad':
            step.update(size=None, pad_to_square=False, size_divisor=step.get('size_divisor') or 32)
    return [*loading, *steps]


def build_views_config(
    base_cfg: Config, views: Sequence[View], object_size: float, fused_labels: Sequence[int] | None
) -> Config:
    """Wrap a config's detector in a ``MultiViewDetector``.

    The test pipeline resizes to the largest magnification of any view, and the views are stored
    relative to that size. A single view is wrapped too, which enables the fast layers.

    Args:
        base_cfg: A config that passes ``check_resizable``. It is not modified.
        views: Views relative to the test size of ``base_cfg``.
        object_size: The box size, in canvas pixels, that has the largest weight in box fusion.
        fused_labels: The labels to fuse across views, or None for all.

    Returns:
        The new config.
    """
    max_zoom = max(view.max_magnification for view in views)
    cfg = build_resized_config(base_cfg, max_zoom)
    cfg.model.update(
        type='MultiViewDetector',
        detector_type=cfg.model.type,
        views=[
            dict(homography=[round(x, 4) for x in view.homography], window=list(view.window))
            for view in (view.rescale(1 / max_zoom, 1 / max_zoom) for view in views)
        ],
        object_size=round(object_size, 1),
        fused_labels=fused_labels and list(fused_labels),
        precision='auto',
        pad_val=get_pad_val(cfg),
    )
    cfg.custom_imports = dict(imports=[*get_third_party_imports(cfg), 'mmgeoshift'])
    return cfg


def count_backbone_pixels(cfg: Config, size: Size, divisor: int) -> int:
    """Count the pixels that the backbone processes for one frame, without building the model.

    Args:
        cfg: A detector's config, with or without ``model.views``.
        size: The frame's (height, width) before the test pipeline.
        divisor: The data preprocessor's ``pad_size_divisor``.

    Returns:
        The pixel count over all views, including padding.
    """
    pipeline = FramePipeline(cfg)
    sizes = [pipeline.get_padded_size(size)]
    if 'views' in cfg.model:
        sizes = [
            View(**view).get_canvas_size(pipeline.get_resized_size(size))
            for view in cfg.model.views
        ]
        divisor = get_canvas_divisor(divisor)
    return sum(math.prod(pad_to_divisor(input_size, divisor)) for input_size in sizes)
