import os

# pytest runs two workers, and idle OpenMP threads spin.
os.environ['OMP_NUM_THREADS'] = '1'
if 'MMGEOSHIFT_TEST_CUDA' not in os.environ:
    os.environ['CUDA_VISIBLE_DEVICES'] = ''

from types import SimpleNamespace

import mmengine.config.config
import pytest
import torch
from hypothesis import settings
from hypothesis.internal.conjecture import providers
from mmengine.registry import init_default_scope
from mmengine.runner import Runner

from mmgeoshift.datasets.synthetic.scenes import write_rendered_split
from mmgeoshift.geometry import PinholeCamera
from tests.helpers.training import build_stage_config

settings.register_profile('quick', max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile('quick')
# Hypothesis also draws the constants of imported local modules, which vary with the test order.
providers.is_local_module_file = lambda _: False
torch.set_num_threads(1)
# Autograd counts devices in the first backward pass. After torch.export it would find a fake CUDA
# device and start threads for it, and then fail in every process that run_in_fork creates.
torch.ones(1, requires_grad=True).backward()


def pytest_collection_modifyitems(items):
    """Schedule the slowest files first, to balance the workers."""
    slowest = ('entry_points', 'packaging', 'adapt_trained_network', 'ranks')
    items.sort(key=lambda item: item.path.stem.removeprefix('test_') not in slowest)


@pytest.fixture(autouse=True)
def reset_scope_and_seed():
    init_default_scope('mmdet')
    torch.manual_seed(0)


@pytest.fixture(scope='module')
def skip_runner_setup():
    """Skip mmengine's setup work, which takes ten times as long as a small model's iteration."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runner, '_log_env', lambda *_: None)
        patch.setattr(mmengine.config.config, 'FormatCode', lambda text, **_: (text, False), False)
        patch.setattr('mmengine.dataset.base_dataset.gc', SimpleNamespace(collect=lambda: 0))
        yield


@pytest.fixture(scope='session')
def data(tmp_path_factory):
    """A small rendered dataset with the layout of the small tasks."""
    root = tmp_path_factory.mktemp('data') / 'fov'
    for name, fov in dict(source_train=50, source_val=50, target_train=90, target_val=90).items():
        camera = PinholeCamera(160, 64, fov)
        write_rendered_split(root / name, camera, range(6), labelled=name != 'target_train')
    return root


@pytest.fixture(scope='session')
def checkpoints(data, tmp_path_factory):
    """The checkpoints of stages 1 and 2, after two iterations each."""
    paths, previous = {}, None
    for stage in ('source', 'aggregator'):
        work_dir = tmp_path_factory.mktemp(stage)
        Runner.from_cfg(build_stage_config(stage, data, work_dir, previous, max_iters=2)).train()
        paths[stage] = previous = str(work_dir / 'iter_2.pth')
    return paths


@pytest.fixture
def stage3(data, tmp_path, checkpoints):
    config = build_stage_config('geoshift', data, tmp_path, checkpoints['aggregator'], max_iters=4)
    config.custom_hooks = [dict(type='MeanTeacher', homography_only_iters=2, score_thr=0.1)]
    return config
