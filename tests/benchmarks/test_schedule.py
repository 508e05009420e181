import os

import pytest
from schedule import run_graph

from tests.helpers.recording_job import RecordingJob


@pytest.fixture
def log_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, 'environ', os.environ.copy())  # The scheduler sets thread counts.
    return tmp_path / 'jobs.txt'


def test_shared_dependency_runs_once_and_priority_orders_jobs(log_file):
    base = RecordingJob(log_file, 'base', 2)
    jobs = [
        RecordingJob(log_file, 'late', 3),
        RecordingJob(log_file, 'b', 1, (base,)),
        RecordingJob(log_file, 'a', 0, (base,)),
    ]
    assert run_graph(jobs, 1) == []
    assert log_file.read_text().split() == ['base', 'a', 'b', 'late']


def test_failure_skips_only_dependent_jobs(log_file):
    failing = [RecordingJob(log_file, 'raises', 0), RecordingJob(log_file, 'exits', 0)]
    jobs = [
        *(RecordingJob(log_file, 'skipped', 0, (job,)) for job in failing),
        RecordingJob(log_file, 'independent', 1),
    ]
    assert set(run_graph(jobs, 2)) == set(failing)
    assert log_file.read_text().split() == ['independent']


def test_no_job_starts_after_start_timeout(log_file):
    assert run_graph([RecordingJob(log_file, 'late', 0)], 1, start_timeout=0) == []
    assert not log_file.exists()
