"""Inherit and name shipped configs: ``mmgeoshift::``, ``_base_.merge`` and ``read_base``."""

import re

import pytest
from click.testing import CliRunner
from mim.cli import cli as mim_cli
from mmengine.config import Config

from mmgeoshift import GeoShiftError
from mmgeoshift.utils.config_utils import read_config
from tests.helpers.processes import PYTHON, ROOT, run_command
from tests.helpers.shipped_configs import write_manual_configs

# As the manual of the first release wrote them.
ASSIGNED_STAGE2 = """
_base_ = ['./detector.py', __import__('mmgeoshift').config_path('_base_/stage2.py')]
custom_imports = dict(imports=['mmgeoshift'])
model = dict(
    type='GeoShiftDetector',
    detector_type='RetinaNet',
    homography_neck=dict(num_homographies=5, aggregator=dict(type='ConvAggregator')),
    trainable='aggregator',
)
optim_wrapper = _base_.stage2.optim_wrapper
param_scheduler = _base_.stage2.param_scheduler
train_cfg = _base_.stage2.train_cfg
default_hooks = _base_.stage2.default_hooks
log_processor = _base_.stage2.log_processor
custom_hooks = []
"""
ASSIGNED_STAGE3 = """
_base_ = ['./old2.py', __import__('mmgeoshift').config_path('_base_/stage3.py')]
model = dict(trainable='all')
target_dataloader = dict(dataset=dict(data_root='data/new_camera'))
optim_wrapper = _base_.stage3.optim_wrapper
param_scheduler = _base_.stage3.param_scheduler
custom_hooks = [dict(type='MeanTeacher', homography_only_iters=2000)]
"""
GLOBALS_STAGE2 = """
_base_ = ['./detector.py', __import__('mmgeoshift').config_path('stages/aggregator.py')]
globals().update(_base_.stage2)
model.update(detector_type='RetinaNet')
"""
GLOBALS_STAGE3 = """
_base_ = ['./old2.py', __import__('mmgeoshift').config_path('stages/geoshift.py')]
globals().update(_base_.stage3)
target_dataloader = dict(dataset=dict(data_root='data/new_camera'))
"""


def load_settings(path):
    """Load a config without the fragments' keys and the checkpoint's path."""
    settings = Config.fromfile(path).to_dict()
    return {k: v for k, v in settings.items() if k not in ('stage2', 'stage3', 'load_from')}


@pytest.fixture(scope='module')
def manual(tmp_path_factory):
    """A directory with the manual's configs. Stage 1 is flattened, which loads faster."""
    directory = tmp_path_factory.mktemp('manual')
    for page in ('training.md', 'baselines.md', 'zoo.md'):
        write_manual_configs(page, directory)
    detector = Config.fromfile(directory / 'detector.py')
    for name in ('detector.py', 'my_detector.py'):
        detector.dump(directory / name)
    return directory


def test_merge_replaces_schedule_and_keeps_detector(manual):
    cfg = Config.fromfile(manual / 'stage3.py')
    assert cfg.train_cfg == dict(type='IterBasedTrainLoop', max_iters=30000, val_interval=2000)
    assert (cfg.model.type, cfg.model.bbox_head.num_classes) == ('GeoShiftDetector', 1)
    assert cfg.optim_wrapper.optimizer.type == 'AdamSGD'
    assert '_delete_' not in cfg.optim_wrapper


@pytest.mark.parametrize(
    'texts',
    [(ASSIGNED_STAGE2, ASSIGNED_STAGE3), (GLOBALS_STAGE2, GLOBALS_STAGE3)],
    ids=['assignments', 'globals'],
)
def test_released_idioms_give_same_settings(texts, manual):
    for stage, text in enumerate(texts, 2):
        (manual / f'old{stage}.py').write_text(text)
        actual = load_settings(manual / f'old{stage}.py')
        expected = load_settings(manual / f'stage{stage}.py')
        if 'globals' not in text:  # Only configs/stages sets these.
            actual['model']['backbone']['init_cfg'] = None
            del actual['train_dataloader'], expected['train_dataloader']
        assert actual == expected


@pytest.mark.parametrize('name', ['stage2.py', 'stage3.py'])
def test_read_base_gives_same_settings(name, manual):
    assert load_settings(manual / f'python_{name}') == load_settings(manual / name)


def test_manual_baselines_and_backbone_swaps_load(manual):
    cfg = Config.fromfile(manual / 'adaptive_teacher.py')
    assert [hook.type for hook in cfg.custom_hooks] == ['AdaptiveTeacher', 'EMAHook']
    assert (cfg.optim_wrapper.optimizer.lr, cfg.train_cfg.max_iters) == (1e-3, 30000)
    assert Config.fromfile(manual / 'cars_source.py').model.backbone.depth == 18
    expected = read_config('mmgeoshift::faster_rcnn/faster-rcnn_r101_fpn_geoshift.py', {})
    assert Config.fromfile(manual / 'r101_geoshift.py').to_dict() == expected.to_dict()


def test_only_shipped_bases_import_package(tmp_path):
    (tmp_path / 'other.py').write_text("_base_ = 'mmdet::_base_/default_runtime.py'")
    (tmp_path / 'shipped.py').write_text("_base_ = 'mmgeoshift::_base_/stage2.py'")
    program = (
        'import sys; from mmengine.config import Config\n'
        'for name in ("other.py", "shipped.py"):\n'
        '    Config.fromfile(name); print("imported", "mmgeoshift" in sys.modules)'
    )
    output = run_command(PYTHON, '-c', program, cwd=tmp_path)
    assert re.findall(r'imported (\w+)', output) == ['False', 'True']


def test_read_config_resolves_mmdet_prefix():
    assert (
        read_config('mmdet::retinanet/retinanet_r50_fpn_1x_coco.py', {}).model.type == 'RetinaNet'
    )


@pytest.mark.parametrize(
    ('package', 'config', 'suffix'),
    [
        ('mmdet', 'mmgeoshift::small/fov_source.py', 'configs/small/fov_source.py'),
        ('mmgeoshift', 'mmdet::_base_/default_runtime.py', 'configs/_base_/default_runtime.py'),
    ],
)
def test_mim_train_resolves_config_of_other_package(package, config, suffix, monkeypatch):
    commands = []
    monkeypatch.setattr('subprocess.check_output', lambda command: b'')
    monkeypatch.setattr('subprocess.check_call', lambda command, env: commands.append(command))
    CliRunner().invoke(mim_cli, ['train', package, config], catch_exceptions=False)
    [[_, _, path, *_]] = commands
    assert path.endswith(suffix)


@pytest.mark.parametrize('name', ['mmgeoshift::a/b.py', 'mmdet::a/b.py', 'mmdet::', 'mmdet::fcos/'])
def test_missing_config_is_reported(name):
    with pytest.raises(GeoShiftError, match=f'^{name}: no such config file$'):
        read_config(name, {})


def test_mim_reports_missing_config():
    result = CliRunner().invoke(mim_cli, ['test', 'mmdet', 'mmgeoshift::missing.py'])
    assert result.exit_code == 1
    assert 'missing.py: no such config' in result.output


def test_missing_base_is_reported(tmp_path):
    (tmp_path / 'leaf.py').write_text("_base_ = 'mmgeoshift::missing.py'")
    with pytest.raises(GeoShiftError, match=r'leaf\.py: .*missing\.py: no such config'):
        read_config(tmp_path / 'leaf.py', {})


def test_configs_and_manual_use_no_introspection():
    patterns = ('configs/**/*.py', 'projects/**/*.py', 'projects/*/*.md', 'docs/*.md', 'README.md')
    paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
    assert paths
    assert not [p for p in paths if re.search(r'__import__|globals\(\)\.', p.read_text())]
