"""Memory over long runs, and rejection of oversized input under resource limits."""

import resource
from pathlib import Path

import cv2
import numpy as np
import pytest
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmgeoshift import GeoShiftError
from mmgeoshift.apis import adapt, predict
from mmgeoshift.datasets.io.images import read_image
from mmgeoshift.inference.loading import load_detector
from mmgeoshift.inference.predictor import Predictor
from tests.helpers.forks import run_in_fork
from tests.helpers.squares import write_detector, write_frames, write_video
from tests.helpers.training import build_stage_config

MIB = 2**20


def get_memory_usage(field=1):
    """Return the resident size in bytes, or for ``field=0`` the virtual size."""
    return int(Path('/proc/self/statm').read_text().split()[field]) * resource.getpagesize()


@pytest.mark.slow
def test_stage_3_memory_is_constant_over_5000_iterations(data, tmp_path):
    class RecordMemoryHook(Hook):
        def after_train_iter(self, runner, *args, **kwargs):
            sizes.append(get_memory_usage())

    load_from = None
    for stage, steps in dict(source=1, geoshift=5000).items():
        config = build_stage_config(stage, data, tmp_path / stage, load_from, steps)
        config.model.merge(
            dict(backbone=dict(base_channels=8, stem_channels=8), neck=dict(in_channels=[16, 32]))
        )
        config.model.train_cfg.rcnn.sampler.num = config.model.test_cfg.rpn.max_per_img = 4
        config.train_dataloader.batch_size = 1
        if stage == 'geoshift':
            config.model.homography_neck = dict(
                type='HomographyNeck', num_homographies=1, aggregator=dict(type='MeanAggregator')
            )
            config.custom_hooks = [dict(type='MeanTeacher', score_thr=0, patience=5000)]
            config.optim_wrapper.optimizer.update(lr=1e-5, adam_lr=1e-5)
        runner, sizes = Runner.from_cfg(config), []
        runner.register_hook(RecordMemoryHook())
        runner.train()
        load_from = str(tmp_path / stage / 'iter_1.pth')
    assert len(sizes) == 5000
    assert np.median(sizes[-500:]) - np.median(sizes[500:1000]) < 20 * MIB


@pytest.mark.slow
def test_predict_memory_is_constant_over_a_long_video(tmp_path, monkeypatch):
    frame = np.zeros((256, 320, 3), np.uint8)
    for left in range(0, 280, 40):
        frame[:, left : left + 30, 1:] = 255 * (np.arange(256) % 40 < 30)[:, None, None]
    video, sizes, detect = write_video(tmp_path / 'a.avi', [frame] * 3000), [], Predictor.detect
    monkeypatch.setattr(
        Predictor, 'detect', lambda *args: sizes.append(get_memory_usage()) or detect(*args)
    )
    assert predict(*write_detector(tmp_path), video, tmp_path / 'out').boxes > 250_000
    assert np.median(sizes[-300:]) - np.median(sizes[300:600]) < 20 * MIB


def write_sparse_file(path, size):
    with path.open('wb') as file:
        file.truncate(size)
    return path


def test_oversized_input_is_rejected_within_resource_limits(tmp_path):
    detector_files, target = write_detector(tmp_path), write_frames(tmp_path / 't', 16, frames=1)
    cv2.imwrite(str(tmp_path / 'bomb.png'), np.zeros((10_100, 10_000), np.uint8))
    views = {'model.type': 'MultiViewDetector', 'model.detector_type': 'SquareDetector'}
    source = dict(source=write_sparse_file(tmp_path / 'big.json', 2**32), source_images=target)
    cases = {
        '100 megapixels': lambda: adapt(*detector_files, tmp_path / 'bomb.png', tmp_path / 'w'),
        '1024 MiB': lambda: read_image(write_sparse_file(tmp_path / 'big.png', 2**32)),
        '2048 MiB': lambda: adapt(*detector_files, target, tmp_path / 'w', **source),
        '1 to 16 views': lambda: load_detector(
            *detector_files, None, {**views, 'model.views': [{}] * 999}
        ),
    }

    def assert_all_rejected(_):
        resource.setrlimit(
            resource.RLIMIT_AS, (get_memory_usage(0) + 250 * MIB, resource.RLIM_INFINITY)
        )
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        for message, call in cases.items():
            with pytest.raises(GeoShiftError, match=message):
                call()

    assert run_in_fork(assert_all_rejected, tmp_path) == 0
