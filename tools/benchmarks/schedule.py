"""Run a dependency graph of jobs in parallel. A failure stops only the jobs that depend on it."""

import math
import os
import sys
import time
import traceback
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from graphlib import TopologicalSorter
from multiprocessing import get_context
from typing import Protocol


class Job(Protocol):
    """A hashable, picklable unit of work. Jobs that do the same work must compare equal."""

    def get_dependencies(self) -> Sequence[Job]:
        """Return the jobs that must finish first."""

    def get_priority(self) -> tuple[int, ...]:
        """Return the sort key. Among the ready jobs, the one with the lowest key starts first."""

    def run(self) -> object:
        """Do the work, in a worker process."""


def run_graph(jobs: Iterable[Job], num_workers: int, start_timeout: float = math.inf) -> list[Job]:
    """Run jobs and their transitive dependencies, dividing the CPU cores among the workers.

    Args:
        jobs: The jobs to run. A job is skipped if one of its dependencies fails.
        num_workers: The maximum number of concurrent processes.
        start_timeout: Seconds after which no new job starts. Running jobs finish.

    Returns:
        The jobs that failed.
    """
    sorter = TopologicalSorter(build_graph(jobs))
    sorter.prepare()
    num_threads = str(max(1, (os.process_cpu_count() or 1) // num_workers))
    os.environ.update(OMP_NUM_THREADS=num_threads, OPENCV_FOR_THREADS_NUM=num_threads)
    start = time.monotonic()
    ready: list[Job] = []
    failed: list[Job] = []
    # One executor per worker, because a process that dies breaks its whole executor.
    idle: list[ProcessPoolExecutor] = []
    running: dict[Future[object], tuple[Job, ProcessPoolExecutor]] = {}
    while True:
        ready = sorted([*ready, *sorter.get_ready()], key=lambda job: job.get_priority())
        while ready and len(running) < num_workers and time.monotonic() - start < start_timeout:
            job, worker = ready.pop(0), idle.pop() if idle else _create_worker()
            running[worker.submit(job.run)] = job, worker
        if not running:
            break
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            job, worker = running.pop(future)
            if error := future.exception():
                traceback.print_exception(error)
                failed.append(job)
                worker.shutdown()  # A CUDA error leaves its process unusable.
            else:
                sorter.done(job)
                idle.append(worker)
            status = 'FAILED' if error else 'done'
            print(f'{time.monotonic() - start:6.0f} s  {status}: {job}', file=sys.stderr)
    for worker in idle:
        worker.shutdown()
    return failed


def build_graph(jobs: Iterable[Job]) -> dict[Job, Sequence[Job]]:
    """Collect the transitive dependencies of jobs.

    Args:
        jobs: The root jobs.

    Returns:
        The direct dependencies of every reachable job.
    """
    graph: dict[Job, Sequence[Job]] = {}
    for job in jobs:
        graph |= {job: job.get_dependencies(), **build_graph(job.get_dependencies())}
    return graph


def exit_on_failure(failed: Sequence[Job]) -> None:
    """Exit with an error message if any job failed.

    Args:
        failed: The result of ``run_graph``.
    """
    if failed:
        sys.exit(f'error: these jobs failed: {"; ".join(map(str, failed))}')


def _create_worker() -> ProcessPoolExecutor:
    # CUDA cannot be used in a forked process.
    return ProcessPoolExecutor(1, get_context('spawn'), initializer=_suppress_output)


def _suppress_output() -> None:
    """Reserve stdout for the parent's results. Each training run has its own log file."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    warnings.simplefilter('ignore')  # Upstream's warnings would repeat for every job.
