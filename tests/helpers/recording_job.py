"""A scheduler job, in its own module so that worker processes import it quickly."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RecordingJob:
    """Append ``name`` to ``log_file``. The names 'raises' and 'exits' make the job fail."""

    log_file: Path
    name: str
    priority: int
    dependencies: tuple = ()

    def get_dependencies(self):
        return self.dependencies

    def get_priority(self):
        return (self.priority,)

    def run(self):
        if self.name == 'raises':
            raise ValueError(self.name)
        if self.name == 'exits':
            os._exit(1)
        with self.log_file.open('a') as file:
            print(self.name, file=file)
