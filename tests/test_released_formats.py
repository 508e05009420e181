"""Checkpoints and work directories written by the released commit still open whole.

That commit's code generates them in a subprocess, so the checkout needs its git history.
"""

import json
import re
import shutil

import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner

from mmgeoshift.apis import Effort, adapt, predict, ptl
from tests.helpers.processes import PYTHON, ROOT, run_command
from tests.helpers.ptl_config import load_weights
from tests.helpers.training import load_training_state

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures('skip_runner_setup')]

RELEASED_COMMIT = '6512cfd'
# The config and the checkpoint of each detector, by name.
DETECTORS = dict(
    stage3=('stage3/geoshift.py', 'stage3/iter_4.pth'),
    adapted=('adapt/adapted.py', 'adapt/adapted.pth'),
    plain=('adapt/plain.py', 'adapt/plain.pth'),
    ptl=('ptl/final.py', 'ptl/final.pth'),
)
ADAPT_ARGS = ('stock.py', 'stock.pth', 'target', 'adapt')
ADAPT_OPTIONS = dict(source='source.json', source_images='source', plain=True)

# Runs on the released tree, so it uses that commit's module names and test helpers.
GENERATOR = f"""
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from mmengine.runner import Runner

import mmgeoshift
from mmgeoshift.apis import Effort, adapt, predict, ptl
from mmgeoshift.datasets.scenes import write_split
from mmgeoshift.engine.progress import ProgressHook
from mmgeoshift.geometry import PinholeCamera
from tests import squares
from tests.engine.runs import stage_config
from tests.ptl.miniature import write_config

root = Path.cwd()
assert Path(mmgeoshift.__file__).is_relative_to(root.parent / 'source_tree')
Runner._log_env = lambda *_: None
for name, fov in dict(source_train=50, source_val=50, target_train=90, target_val=90).items():
    write_split(root / 'data' / name, PinholeCamera(160, 64, fov), range(6))

checkpoint = None
for stage, name, max_iters in [
    ('source', 'stage1', 2), ('aggregator', 'stage2', 2), ('geoshift', 'stage3', 4)
]:
    cfg = stage_config(stage, root / 'data', root / name, checkpoint, max_iters)
    cfg.default_hooks.checkpoint.interval = 2
    if name == 'stage3':
        cfg.custom_hooks = [dict(type='MeanTeacher', homography_only_iters=1, score_thr=0.1)]
    Runner.from_cfg(cfg).train()
    checkpoint = str(root / name / 'iter_2.pth')

# The test detector becomes a user's module, under a type that today's tests do not register.
source = Path(squares.__file__).read_text().replace('SquareFinder', 'ReleasedSquareDetector')
Path('released_detector.py').write_text(source.replace('tests.squares', 'released_detector'))
import released_detector

released_detector.write_detector(root)
for name, size in dict(source=40, target=16).items():
    squares.write_footage(root / name, size)
adapt(*{ADAPT_ARGS}, **{ADAPT_OPTIONS}, effort=Effort(6, 2, 2))


def interrupt(hook, runner, *args, **kwargs):
    if runner.iter == 1 and runner.work_dir.endswith('round_2/unfinished_detector'):
        raise KeyboardInterrupt


write_config(root, root / 'data')
ptl('ptl.py', 'ptl')
with patch.object(ProgressHook, 'before_train_iter', interrupt), suppress(KeyboardInterrupt):
    ptl('ptl.py', 'ptl_interrupted')

for name, files in {DETECTORS}.items():
    images = 'target' if files[0].startswith('adapt') else 'data/target_val'
    predict(*files, images, f'predictions/{{name}}', draw=False)
"""


@pytest.fixture(scope='module')
def released_dir(tmp_path_factory):
    """The directory in which the released code has run."""
    root = tmp_path_factory.mktemp('released')
    archive, source_tree, output_dir = root / 'source.tar', root / 'source_tree', root / 'output'
    run_command('git', 'archive', '--output', archive, RELEASED_COMMIT, cwd=ROOT)
    shutil.unpack_archive(archive, source_tree)
    output_dir.mkdir()
    run_command(PYTHON, '-c', GENERATOR, cwd=output_dir, PYTHONPATH=source_tree)
    return output_dir


@pytest.fixture(autouse=True)
def use_released_cwd(released_dir, monkeypatch):
    monkeypatch.chdir(released_dir)
    monkeypatch.syspath_prepend(released_dir)


def load_json(path):
    return json.loads(path.read_text())


def parse_gap(line):
    match = re.fullmatch(r' *"gap": ([\d.]+),', line)
    return float(match[1]) if match else line


def get_mtimes(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob('[!.]*.*')}


@pytest.mark.parametrize('name', DETECTORS)
def test_detector_predicts_same_boxes(name, released_dir, tmp_path):
    images = 'target' if name in ('adapted', 'plain') else 'data/target_val'
    predict(*DETECTORS[name], images, tmp_path, draw=False)
    expected = load_json(released_dir / 'predictions' / name / 'results.json')
    assert expected
    # The released commit numbered the images from 0.
    expected = [dict(record, image_id=record['image_id'] + 1) for record in expected]
    for record in expected:  # The fast layers round differently.
        record['bbox'] = pytest.approx(record['bbox'], abs=0.01)
        record['score'] = pytest.approx(record['score'], abs=1e-4)
    assert load_json(tmp_path / 'results.json') == expected


def test_finished_adapt_returns_stored_summary(released_dir):
    expected, mtimes = load_json(released_dir / 'adapt/summary.json'), get_mtimes(released_dir)
    assert expected['adapted']
    assert adapt(*ADAPT_ARGS, **ADAPT_OPTIONS, effort=Effort(6, 2, 2)) == expected
    assert get_mtimes(released_dir) == mtimes


def test_finished_ptl_returns_stored_summary(released_dir):
    expected, mtimes = load_json(released_dir / 'ptl/summary.json'), get_mtimes(released_dir)
    assert ptl('ptl.py', 'ptl') == expected
    assert get_mtimes(released_dir) == mtimes


def test_interrupted_ptl_resumes_to_released_result(released_dir):
    work_dir, expected_dir = released_dir / 'ptl_interrupted', released_dir / 'ptl'
    assert (work_dir / 'round_2/unfinished_detector/iter_1.pth').exists()
    checkpoints = [work_dir / 'round_1' / name for name in ('detector.pth', 'gan.pth')]
    mtimes = [path.stat().st_mtime_ns for path in checkpoints]
    ptl('ptl.py', work_dir)
    assert [path.stat().st_mtime_ns for path in checkpoints] == mtimes
    for name in ('final.pth', 'round_2/gan.pth'):
        torch.testing.assert_close(load_weights(work_dir / name), load_weights(expected_dir / name))
    # Compared as text, which also checks the key order and that an int stays an int.
    # A gap depends on the weights, so it has a tolerance too.
    actual, expected = (
        [
            parse_gap(line)
            for line in (directory / 'summary.json').read_text().splitlines()
            if '"minutes"' not in line and '"mmgeoshift_version"' not in line
        ]
        for directory in (work_dir, expected_dir)
    )
    assert actual == [pytest.approx(x, rel=1e-4) if type(x) is float else x for x in expected]


def test_stage3_resumes_to_released_state(released_dir, tmp_path):
    cfg = Config.fromfile('stage3/geoshift.py')
    cfg.update(work_dir=str(tmp_path), load_from='stage3/iter_2.pth', resume=True)
    Runner.from_cfg(cfg).train()
    assert [path.name for path in tmp_path.glob('iter_*.pth')] == ['iter_4.pth']
    torch.testing.assert_close(
        load_training_state(tmp_path / 'iter_4.pth'),
        load_training_state(released_dir / 'stage3/iter_4.pth'),
    )
