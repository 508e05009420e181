"""Progress bars for long commands."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from mmengine.dist import is_main_process
from rich.console import Console
from rich.progress import Progress


@contextmanager
def open_progress() -> Iterator[Progress]:
    """Show progress bars on the main rank, and suppress warnings, which would corrupt them.

    Yields:
        The live ``rich`` display.
    """
    console = Console(file=sys.stdout, quiet=not is_main_process())
    with Progress(console=console, redirect_stdout=False) as progress, warnings.catch_warnings():
        warnings.simplefilter('ignore')
        yield progress
