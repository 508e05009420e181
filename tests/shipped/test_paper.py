import re

import pytest

from tests.helpers.processes import ROOT
from tests.helpers.shipped_configs import WIDTHS, load_config, train_one_iteration

PROJECT = ROOT / 'projects' / 'GeoShift'
CONFIGS = {path.stem: path for path in sorted((PROJECT / 'configs').glob('*.py'))}


@pytest.mark.parametrize('width', WIDTHS, indirect=True)
@pytest.mark.parametrize('name', CONFIGS)
def test_config_trains_one_iteration_and_tests(name, width):
    save_checkpoint = name.split('_', 1)[1] in ('source', 'pit', 'aggregator', 'n9_aggregator')
    runner = train_one_iteration(CONFIGS[name], width, save_checkpoint=save_checkpoint)
    scalars = set(runner.message_hub.log_scalars)
    runner.test()
    target = dict(city2kitti='kitti90', kitti50='kitti90', city2mot='mot20')[name.split('_')[0]]
    assert runner.test_dataloader.dataset.ann_file == f'data/geoshift/{target}/val.json'
    assert runner.cfg.test_evaluator.ann_file == runner.test_dataloader.dataset.ann_file
    assert target not in str([runner.cfg.train_dataloader, runner.cfg.val_dataloader])
    assert ('RandomCrop' in str(runner.cfg.train_dataloader)) == (not runner.cfg.load_from)
    if runner.cfg.get('custom_hooks'):
        assert runner.cfg.target_dataloader.dataset.data_root == f'data/geoshift/{target}/train'
        assert 'train/target.loss_cls' in scalars


@pytest.mark.parametrize(
    ('name', 'views', 'trainable', 'weight', 'homography_only_iters'),
    [
        ('city2kitti_n9_geoshift', 9, 'all', 0.01, 10000),
        ('kitti50_ours_h', 5, 'homographies', 0.01, 10000),
        ('city2mot_geoshift', 5, 'all', 0.1, 2000),
    ],
)
def test_configs_match_paper_hyperparameters(name, views, trainable, weight, homography_only_iters):
    config = load_config(CONFIGS[name])
    [hook] = config.custom_hooks
    assert config.model.homography_neck.num_homographies == views
    assert config.model.trainable == trainable
    assert (hook.target_weight, hook.homography_only_iters) == (weight, homography_only_iters)
    assert (config.train_dataloader.batch_size, config.train_cfg.max_iters) == (2, 30000)


def test_kitti_fov_selects_target_dataset(width, monkeypatch):
    monkeypatch.setenv('KITTI_FOV', '70')
    runner = train_one_iteration(CONFIGS['kitti50_ours_h'], width)
    assert runner.work_dir.endswith('kitti50to70_ours_h')
    assert 'kitti70' in runner.cfg.target_dataloader.dataset.data_root
    assert runner.train_dataloader.dataset.get_data_info(0)['width'] == 44
    assert runner.test_dataloader.dataset.get_data_info(0)['width'] == 68
    pit = load_config(CONFIGS['kitti50_pit'])
    assert pit.val_dataloader.dataset.pipeline[1].fov_x == 50
    assert pit.test_dataloader.dataset.pipeline[1].fov_x == 70


def test_sweep_options_take_effect(width):
    options = {
        'model.homography_neck.num_homographies': 1,
        'custom_hooks.0.target_weight': 0,
        'custom_hooks.0.score_thr': 1,
    }
    assert all(f'{key}=' in (PROJECT / 'README.md').read_text() for key in options)
    runner = train_one_iteration(CONFIGS['city2kitti_mean'], width, options)
    assert len(runner.model.homography_neck.homographies) == 1
    for scalar in ('train/target.loss_cls', 'train/pseudo_boxes'):
        assert runner.message_hub.get_scalar(scalar).current() == 0


def test_readme_links_every_config():
    linked = re.findall(r'\(configs/(\w+)\.py\)', (PROJECT / 'README.md').read_text())
    assert set(linked) == set(CONFIGS)
