import resource
import signal

import pytest
import torch
from mmcv.transforms import LoadImageFromFile
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import CheckpointLoader, Runner

from mmgeoshift import GeoShiftError
from mmgeoshift.engine.hooks.work_dir_hook import WorkDirHook
from tests.helpers.training import load_training_state

pytestmark = pytest.mark.usefixtures('skip_runner_setup')


@pytest.mark.parametrize('workers', [0, 2])
def test_resumed_run_is_exact_and_skips_past_images(workers, stage3, tmp_path, monkeypatch):
    stage3.default_hooks.checkpoint.interval = 1
    stage3.train_dataloader.update(
        num_workers=workers, batch_sampler=dict(type='AspectRatioBatchSampler')
    )
    stage3.randomness = dict(seed=None)
    Runner.from_cfg(stage3).train()
    expected = load_training_state(tmp_path / 'iter_4.pth')

    loads, load = [], LoadImageFromFile.transform
    monkeypatch.setattr(
        LoadImageFromFile, 'transform', lambda *args: loads.append(1) or load(*args)
    )
    stage3.update(resume=True, load_from=str(tmp_path / 'iter_1.pth'), work_dir=str(tmp_path / 'b'))
    Runner.from_cfg(stage3).train()
    torch.testing.assert_close(
        load_training_state(tmp_path / 'b' / 'iter_4.pth'), expected, rtol=0, atol=0
    )
    assert len(loads) == (0 if workers else 3 * (2 + 2))


def test_work_dir_of_another_run_is_rejected(stage3):
    class ConcurrentRunHook(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            with pytest.raises(GeoShiftError, match='is in use'):
                Runner.from_cfg(stage3).train()

    stage3.train_cfg.max_iters = 2
    runner = Runner.from_cfg(stage3)
    runner.register_hook(ConcurrentRunHook())
    runner.train()
    with pytest.raises(GeoShiftError, match='contains the checkpoints of another run'):
        Runner.from_cfg(stage3).train()


@pytest.mark.parametrize('hook_type', ['CheckpointHook', CheckpointHook], ids=['name', 'class'])
def test_full_disk_keeps_the_last_checkpoint(hook_type, stage3, tmp_path, monkeypatch):
    class LimitFileSizeHook(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            if runner.iter == 2:
                resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))

    stage3.default_hooks.checkpoint = None
    if isinstance(hook_type, str):  # The registered subclass must work without GeoShiftGuard.
        monkeypatch.setattr(WorkDirHook, 'before_train', lambda *_: None)
    runner = Runner.from_cfg(stage3)
    runner.register_hook(dict(type=hook_type, by_epoch=False, interval=1, max_keep_ckpts=1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    runner.register_hook(LimitFileSizeHook())
    try:
        with pytest.raises(GeoShiftError, match=r'iter_3\.pth: cannot be written: File too large'):
            runner.train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    [last_checkpoint] = tmp_path.glob('*.pth')
    assert (tmp_path / 'last_checkpoint').read_text() == str(last_checkpoint)
    meta = CheckpointLoader.load_checkpoint(str(last_checkpoint))['meta']
    assert (meta['iter'], meta['mmgeoshift_format']) == (2, 1)
