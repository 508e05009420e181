"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

Config = Annotated[Path, typer.Argument(help='An MMDetection config.')]
Checkpoint = Annotated[Path, typer.Argument(help="The config's weights.")]
Device = Annotated[str | None, typer.Option(help='Such as cpu or cuda:1. Default: CUDA or CPU.')]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help='Random seed.')]
CfgOptions = Annotated[
    list[str] | None, typer.Option(metavar='KEY=VALUE...', help='Overrides, as in mim train.')
]
WorkDir = Annotated[Path, typer.Option(help='A new, empty or interrupted run directory.')]
Launcher = Annotated[str, typer.Option(help='For distributed runs: pytorch, slurm or mpi.')]
_LIST_OPTIONS = ('--classes', '--cfg-options', '--ignore', '--scales', '--teacher-classes')
_SINGLE_INPUT_OPTIONS = (
    *('--annotations', '--labels', '--pool', '--real', '--source', '--teacher', '--val'),
    *('--labels-images', '--pool-images', '--real-images', '--source-images', '--val-images'),
)


class ListCommand(TyperCommand):
    """A command whose list options take several values, as in MMDetection's tools."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse ``--classes a b`` as ``--classes a --classes b``, and reject a repeated input."""
        argv: list[str] = []
        option = None
        for arg in args:
            if arg.startswith('-'):
                option = arg if arg in _LIST_OPTIONS else None
            elif option and argv[-1] != option:
                argv.append(option)
            argv.append(arg)
        names = [arg.partition('=')[0] for arg in argv]
        for name in _SINGLE_INPUT_OPTIONS:
            if names.count(name) > 1:  # The last value would silently replace the others.
                ctx.fail(f'{name} can be given only once.')
        return super().parse_args(ctx, argv)
