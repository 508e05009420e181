"""Two gloo processes on loopback, through each launcher."""

import json
import os
import socket

import pytest
import torch

from tests.helpers.processes import MIM, PYTHON, ROOT, run_command
from tests.helpers.ptl_config import write_ptl_config
from tests.helpers.training import build_stage_config, build_views_config

# A fake srun that drops its own options and starts two local tasks.
SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do shift; done
export SLURM_NTASKS=2 SLURM_NODELIST=here
SLURM_PROCID=1 SLURM_LOCALID=1 "$@" &
SLURM_PROCID=0 SLURM_LOCALID=0 "$@" && wait $!
"""


def launch_training(launcher, config, directory):
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        port = probe.getsockname()[1]
    (directory / 'srun').write_text(SRUN)
    (directory / 'srun').chmod(0o755)
    (directory / 'tests').symlink_to(ROOT / 'tests')
    commands = dict(
        dist=(ROOT / 'tools' / 'dist_train.sh', config, 2, '--work-dir', 'w'),
        slurm=(ROOT / 'tools' / 'slurm_train.sh', 'partition', 'job', config, 'w'),
        mim=(
            MIM,
            'train',
            'mmgeoshift',
            config,
            '--launcher=pytorch',
            '--gpus=2',
            f'--port={port}',
            '--work-dir',
            'w',
        ),
    )
    address_env = dict(
        PORT=port, MASTER_PORT=port, MASTER_ADDR='127.0.0.1', GLOO_SOCKET_IFNAME='lo'
    )
    path_env = dict(PYTHON=PYTHON, PYTHONPATH=directory, PATH=f'{directory}:{os.environ["PATH"]}')
    return run_command(*commands[launcher], cwd=directory, **address_env, **path_env)


@pytest.mark.parametrize(
    ('stage', 'previous_stage', 'launcher'),
    [
        pytest.param('source', None, 'mim', marks=pytest.mark.slow),
        pytest.param('aggregator', 'source', 'slurm', marks=pytest.mark.slow),
        ('geoshift', 'aggregator', 'dist'),
    ],
)
def test_weights_are_equal_across_ranks(
    stage, previous_stage, launcher, checkpoints, data, tmp_path
):
    config = build_stage_config(stage, data, 'w', checkpoints.get(previous_stage), max_iters=4)
    config.custom_imports = dict(imports=['mmgeoshift', 'tests.helpers.rank_state'])
    teacher_hooks = [dict(type='MeanTeacher', homography_only_iters=2, adapt_norm=True)]
    config.custom_hooks = [*teacher_hooks * (stage == 'geoshift'), dict(type='SaveRankStateHook')]
    config.dump(tmp_path / 'config.py')
    launch_training(launcher, 'config.py', tmp_path)
    first, second = (torch.load(tmp_path / 'w' / f'rank{rank}.pth') for rank in range(2))
    if stage == 'geoshift':
        assert first.pop('boxes') > 0 == second.pop('boxes')
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.slow
def test_fitted_views_are_equal_across_ranks(checkpoints, data, tmp_path):
    config = build_views_config(data, 'w', checkpoints['source'])
    config.custom_imports = dict(imports=['mmgeoshift', 'tests.helpers.rank_state'])
    config.custom_hooks.append(dict(type='SaveRankStateHook'))
    config.dump(tmp_path / 'config.py')
    launch_training('dist', 'config.py', tmp_path)
    first, second = (torch.load(tmp_path / 'w' / f'rank{r}.pth')['weights'] for r in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.slow
def test_adapt_runs_on_two_ranks(adapt_arguments, tmp_path):
    config, options = adapt_arguments
    options['max_iters'] = 6
    config.write_text(f'{config.read_text()}\nadapt = {options!r}\n')
    assert (
        launch_training('mim', config, tmp_path).count('The weights in student.pth are trained')
        == 1
    )
    assert '4 source images' in json.loads((tmp_path / 'w' / 'summary.json').read_text())['weights']
    assert 'adapt = ' not in (tmp_path / 'w' / 'adapted.py').read_text()


@pytest.mark.slow
def test_ptl_runs_on_two_ranks(data, tmp_path):
    output = launch_training('slurm', write_ptl_config(tmp_path, data), tmp_path)
    assert output.count('trained on 3 real and 4 rendered images') == 1
    assert len(list(tmp_path.glob('w/*/images/*.png'))) == 4
