import json
import math

import methods_table
import pytest
import torch
from methods import EvaluationJob, TrainingJob
from methods_table import build_rows, parse_args
from mmengine.config import Config
from schedule import build_graph
from small_tasks import TASKS, Benchmark

from mmgeoshift.inference import Predictor


@pytest.fixture(autouse=True)
def set_data_root(data, monkeypatch):
    monkeypatch.setenv('MMGEOSHIFT_DATA', str(data.parent))


def test_crop_tasks_share_source_only_training():
    rows = build_rows(parse_args(['--tasks', 'fov_70', 'fov_80', '--seeds', '0']))
    jobs = build_graph(job for row in rows for job in row)
    assert {(j.benchmark.task.name, j.recipe) for j in jobs if isinstance(j, TrainingJob)} == {
        *(('fov', 'source'), ('fov', 'pit'), ('fov', 'aggregator')),
        *(('fov_70', 'ours_h'), ('fov_80', 'ours_h')),
    }


def test_report_tabulates_cached_results(tmp_path, monkeypatch, capsys):
    for seed, (ap50, minutes) in enumerate([(50, 1.5), (54, math.nan)]):
        file = EvaluationJob(Benchmark(TASKS['fov'], tmp_path, seed), 'mean_teacher').result_file
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(dict(ap50=ap50, minutes=minutes, latency_ms=10 + seed)))
    argv = ['--tasks', 'fov', '--methods', 'mean_teacher', 'pit', '--report']
    monkeypatch.setattr('sys.argv', ['methods_table.py', '--work-dir', str(tmp_path), *argv])
    methods_table.main()
    table = capsys.readouterr().out
    assert table == (tmp_path / 'methods_table.md').read_text(encoding='utf-8')
    assert table.splitlines()[2:] == [
        '| fov | Mean Teacher | 52.0 ± 2.8 | 2 | 1.5 | 10.5 |',
        '| fov | PIT | not run | 0 |  |  |',
    ]


def test_train_checkpoint_writes_one_file_and_is_cached(tmp_path):
    benchmark = Benchmark(TASKS['fov'], tmp_path, seed=1, steps=2)
    checkpoint = tmp_path / 'run' / 'final.pth'
    options = {'model.backbone.init_cfg': None, 'train_dataloader.batch_size': 1}
    mtime = (
        benchmark.train_checkpoint(benchmark.config, checkpoint, None, options).stat().st_mtime_ns
    )
    assert list(tmp_path.rglob('*.pth')) == [checkpoint]
    assert (
        benchmark.train_checkpoint(benchmark.config, checkpoint, None, options).stat().st_mtime_ns
        == mtime
    )


def test_evaluation_job_writes_ap50_and_latency(tmp_path):
    benchmark = Benchmark(TASKS['fov'], tmp_path, steps=2)
    checkpoint = tmp_path / 'fov_source' / 'iter_2.pth'
    checkpoint.parent.mkdir()
    detector = Predictor(Config.fromfile(benchmark.config), ['car'], torch.device('cpu'))
    torch.save(detector.model.state_dict(), checkpoint)
    job = EvaluationJob(benchmark, 'source')
    job.run()
    job.measure_latency()
    result = job.load_result()
    assert result.pop('latency_ms') > 1
    expected = benchmark.evaluate_checkpoint(benchmark.prepare_base_checkpoint()).ap50
    assert result.pop('ap50') == pytest.approx(expected, abs=0.05)
    files = dict(config='results/fov-source-seed0.py', checkpoint='fov_source/iter_2.pth')
    assert result == dict(minutes=0, **files)
