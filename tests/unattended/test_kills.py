"""SIGKILL at random moments, and in the middle of a checkpoint's write."""

import random
import signal
import time

import pytest
import torch
from mmengine.runner import Runner

from mmgeoshift.apis import Effort, adapt, ptl
from tests.helpers.forks import run_in_fork
from tests.helpers.ptl_config import load_weights, write_ptl_config
from tests.helpers.training import load_training_state

pytestmark = pytest.mark.usefixtures('skip_runner_setup')
KILL_COUNTS = pytest.mark.parametrize('kill_count', [1, pytest.param(20, marks=pytest.mark.slow)])


def assert_exact_resume(run, load_result, root, kill_count, writes=(2, 3, 4)):
    start, rng = time.monotonic(), random.Random(0)
    assert run_in_fork(run, root / 'uninterrupted') == 0
    duration = time.monotonic() - start
    for index in range(kill_count):
        work_dir = root / str(index)
        if index % 3 == 0:
            assert run_in_fork(run, work_dir, kill_at_write=rng.choice(writes)) == -signal.SIGKILL
        else:  # A run that ends before its kill does not count.
            while run_in_fork(run, work_dir, duration * rng.random()) != -signal.SIGKILL:
                work_dir = work_dir.with_name(f'{work_dir.name}+')
        assert run_in_fork(run, work_dir) == 0
        torch.testing.assert_close(
            load_result(work_dir), load_result(root / 'uninterrupted'), rtol=0, atol=0
        )


@KILL_COUNTS
def test_stage_3_resumes_exactly_after_sigkill(kill_count, stage3, tmp_path):
    def run(work_dir):
        stage3.work_dir = str(work_dir)
        if (work_dir / 'last_checkpoint').exists():
            stage3.update(resume=True, load_from=None)
        Runner.from_cfg(stage3).train()

    stage3.default_hooks.checkpoint.update(interval=1, max_keep_ckpts=1)
    assert_exact_resume(
        run, lambda work_dir: load_training_state(work_dir / 'iter_4.pth'), tmp_path, kill_count
    )


@KILL_COUNTS
def test_adapt_resumes_exactly_after_sigkill(kill_count, adapt_arguments, tmp_path):
    def run(work_dir):
        summary = adapt(
            adapt_arguments[0], work_dir=work_dir, effort=Effort(4, 2, 8), **adapt_arguments[1]
        )
        assert summary['trained']

    # Each iteration writes a checkpoint, so these are within the self-training.
    assert_exact_resume(
        run,
        lambda work_dir: load_weights(work_dir / 'student.pth'),
        tmp_path,
        kill_count,
        (4, 6, 8),
    )


@KILL_COUNTS
def test_ptl_resumes_exactly_after_sigkill(kill_count, data, tmp_path):
    config = write_ptl_config(tmp_path, data)
    assert_exact_resume(
        lambda work_dir: ptl(config, work_dir, cfg_options=dict(val_dataloader=None)),
        lambda work_dir: [
            load_weights(work_dir / name) for name in ('final.pth', 'round_2/gan.pth')
        ],
        tmp_path,
        kill_count,
    )
