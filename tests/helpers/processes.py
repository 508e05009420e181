"""Run commands as a user would, each in a fresh process."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PYTHON = sys.executable
MIM = Path(PYTHON).with_name('mim')


def run_command(*command, cwd, succeeds=True, **env):
    """Assert the exit status, and return stdout and stderr together."""
    result = subprocess.run(
        [str(argument) for argument in command],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in env.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (result.returncode == 0) == succeeds, result.stdout[-4000:]
    return result.stdout
