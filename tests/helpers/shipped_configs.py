"""Train a full-size config for one iteration, after the stages that it starts from."""

import gc
import math
import re
from pathlib import Path

import pytest
from mmengine.config import Config
from mmengine.runner import Runner

from tests.helpers.training import limit_homography_only_iters

from .processes import ROOT

WIDTHS = ['narrow', pytest.param('full', marks=pytest.mark.slow)]
_CHANNELS = ('in_channels', 'out_channels', 'feat_channels', 'fc_out_channels')
_SIZES = ('scale', 'img_scale', 'crop_size', 'size')
_NARROW_BACKBONES = dict(
    ResNet=dict(base_channels=8),
    SwinTransformer=dict(embed_dims=12),
    CSPNeXt=dict(widen_factor=0.375 / 8),
)


def _list_dicts(node):
    """Return each dict in a config once, even if several keys share it."""
    dicts, stack = {}, [node]
    while stack:
        node = stack.pop()
        if isinstance(node, dict):
            dicts[id(node)] = node
            stack += node.values()
        elif isinstance(node, list | tuple):
            stack += node
    return list(dicts.values())


def shrink_inputs(config):
    """Use small images and few boxes, and disable workers and downloads."""
    for node in _list_dicts(config._cfg_dict):
        for key, value in node.items():
            if key in _SIZES and isinstance(value, tuple) and isinstance(value[0], int):
                node[key] = tuple(side // 10 for side in value)
        overrides = dict(init_cfg=None, num=4, max_per_img=4, nms_pre=20, batch_size=1)
        overrides |= dict(num_workers=0, persistent_workers=False, pin_memory=False)
        node.update({key: value for key, value in overrides.items() if key in node})
    # Without trained statistics, Caffe's unscaled pixels would overflow.
    config.model.data_preprocessor.std = [58.0] * 3


def reduce_channels(model):
    """Divide the channels by 8, and remove C4's res5, whose width is fixed."""
    from_backbone = model.get('neck', {}).get('in_channels')
    for node in _list_dicts(model):
        for key in node.keys() & _CHANNELS:
            value = node[key]
            node[key] = value // 8 if isinstance(value, int) else [each // 8 for each in value]
    if model.backbone.type in _NARROW_BACKBONES:
        model.backbone.update(_NARROW_BACKBONES[model.backbone.type])
    else:
        model.neck.in_channels = from_backbone
    if model.get('roi_head', {}).pop('shared_head', None):
        head = model.roi_head
        head.bbox_head.update(in_channels=head.bbox_roi_extractor.out_channels, roi_feat_size=14)


def write_manual_configs(page, directory):
    """Write each Python block of docs/<page> whose first line is a comment with a file name."""
    manual = (ROOT / 'docs' / page).read_text()
    for name, text in re.findall(r'```python\n# (\w+\.py)\n(.*?)```', manual, re.DOTALL):
        (directory / name).write_text(text)


def load_config(path, options=None):
    config = Config.fromfile(path)
    config.merge_from_dict(options or {})
    return config


def train_one_iteration(path, width, options=None, save_checkpoint=False):
    """Work in the current directory, and return the runner.

    ``save_checkpoint`` saves the weights under the file name of the full schedule's last
    checkpoint, so that a later stage runs only if its ``load_from`` is correct.
    """
    config = load_config(path, options)
    if config.load_from and not Path(config.load_from).exists():
        train_one_iteration(
            path.with_stem(Path(config.load_from).parent.name), width, save_checkpoint=True
        )
    loop = config.train_cfg
    last = f'iter_{loop.max_iters}.pth' if 'max_iters' in loop else f'epoch_{loop.max_epochs}.pth'
    loop.update({'max_iters' if 'max_iters' in loop else 'max_epochs': 1}, val_interval=1)
    limit_homography_only_iters(config)
    shrink_inputs(config)
    if width == 'narrow':
        reduce_channels(config.model)
    else:
        gc.collect()  # The last runner holds gigabytes.
    config.default_hooks.checkpoint = None
    config.log_level = 'ERROR'
    config.setdefault('work_dir', f'work_dirs/{path.stem}')
    runner = Runner.from_cfg(config)
    runner.train()
    assert runner.iter == 1
    assert 0 < runner.message_hub.get_scalar('train/loss').current() < math.inf
    if save_checkpoint:
        runner.save_checkpoint(config.work_dir, last, save_optimizer=False)
    return runner
