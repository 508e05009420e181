import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from mmengine.runner import CheckpointLoader, Runner

from mmgeoshift_cli.mmdet_tools import run_mmdet_tool
from tests.helpers.training import build_stage_config


@pytest.fixture
def train(data, tmp_path, monkeypatch):
    """Run train.py with lr=0, so that it saves its initial weights."""

    def run(name, *argv, load_from=None, steps=1, seed=0):
        config = build_stage_config('source', data, tmp_path / name, load_from, steps)
        config.merge_from_dict({'optim_wrapper.optimizer.lr': 0, 'randomness.seed': seed})
        config.param_scheduler = None
        config.dump(tmp_path / 'detector.py')
        monkeypatch.setattr(sys, 'argv', ['train.py', str(tmp_path / 'detector.py'), *argv])
        run_mmdet_tool('train.py')
        return str(tmp_path / name / f'iter_{steps}.pth')

    monkeypatch.setenv('LOCAL_RANK', '0')  # So that it is restored after the tool sets it.
    return run


def load_weight(path):
    return CheckpointLoader.load_checkpoint(path)['state_dict']['rpn_head.rpn_cls.weight']


def test_resume_starts_from_load_from_until_there_is_a_checkpoint(train):
    start, other = train('start', seed=1), train('other', seed=2)
    assert not torch.equal(load_weight(start), load_weight(other))
    first = train('run', '--resume', load_from=start)
    assert torch.equal(load_weight(first), load_weight(start))
    second = train('run', '--resume', load_from=other, steps=2)
    assert torch.equal(load_weight(second), load_weight(start))


def test_work_dir_of_another_run_is_rejected_unchanged(train, tmp_path):
    def read_files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.glob('run/**')}

    train('run')
    before = read_files()
    with pytest.raises(SystemExit, match='contains the checkpoints of another run'):
        train('run', seed=1)
    assert read_files() == before


@pytest.mark.parametrize('tool', ['train.py', 'test.py'])
@pytest.mark.parametrize(
    ('config', 'detector_type'),
    [
        ('mmdet::retinanet/retinanet_r50_fpn_1x_coco.py', 'RetinaNet'),
        ('mmgeoshift::demo/demo_source.py', 'FasterRCNN'),
    ],
)
def test_package_config_is_resolved(tool, config, detector_type, tmp_path, monkeypatch):
    from_cfg, checkpoint = Mock(), ['a.pth'] if tool == 'test.py' else []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('LOCAL_RANK', '0')
    monkeypatch.setattr(Runner, 'from_cfg', from_cfg)
    monkeypatch.setattr(sys, 'argv', [tool, '--launcher=none', config, *checkpoint])
    run_mmdet_tool(tool)
    [cfg] = from_cfg.call_args.args
    assert cfg.model.type == detector_type
    assert Path(cfg.work_dir) == Path('work_dirs', Path(config).stem)
