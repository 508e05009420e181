"""Run a function in a forked process, which needs no imports, and optionally kill it."""

import itertools
import multiprocessing
import os
import signal
from pathlib import Path


def _run_child(function, work_dir, kill_at_write):
    write_counter, write_bytes = itertools.count(1), Path.write_bytes

    def write_or_kill(path, data):
        if path.suffix == '.pth' and next(write_counter) == kill_at_write:
            write_bytes(path, data[: len(data) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        return write_bytes(path, data)

    Path.write_bytes = write_or_kill
    function(work_dir)


def run_in_fork(function, work_dir, timeout=None, kill_at_write=None):
    """Call ``function(work_dir)`` and return the process's exit code.

    It gets SIGKILL after ``timeout`` seconds, or halfway through checkpoint ``kill_at_write``.
    """
    context = multiprocessing.get_context('fork')
    child = context.Process(target=_run_child, args=(function, work_dir, kill_at_write))
    child.start()
    child.join(timeout)
    child.kill()
    child.join()
    return child.exitcode
