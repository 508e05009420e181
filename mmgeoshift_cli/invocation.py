"""Call ``mmgeoshift.apis`` from a command. The imports are lazy because they take seconds."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer


@contextmanager
def exit_on_error(resume_hint: str) -> Iterator[None]:
    """Exit with a one-line message instead of a traceback on invalid input or Ctrl-C.

    Args:
        resume_hint: Printed after Ctrl-C.
    """
    from mmgeoshift import GeoShiftError

    try:
        yield
    except (GeoShiftError, OSError) as error:
        sys.exit(f'error: {error}')
    except KeyboardInterrupt:
        print(f'Stopped. {resume_hint}', file=sys.stderr)
        sys.exit(130)


def call_api(name: str, arguments: dict[str, Any]) -> Any:
    """Call a function of ``mmgeoshift.apis``.

    Args:
        name: Name of the function.
        arguments: Its keyword arguments, with ``cfg_options`` as ``KEY=VALUE`` strings.

    Returns:
        Its result. Only the main rank returns, so that the result is printed once.
    """
    warnings.filterwarnings('ignore', 'pkg_resources is deprecated')  # Raised by mmengine.
    from mmengine.dist import is_main_process

    from mmgeoshift import apis

    with exit_on_error('No file is partly written. adapt, predict and ptl resume if run again.'):
        if 'cfg_options' in arguments:
            arguments['cfg_options'] = _parse_cfg_options(arguments['cfg_options'] or ())
        result = getattr(apis, name)(**arguments)
    if not is_main_process():
        raise typer.Exit
    return result


def _parse_cfg_options(pairs: Sequence[str]) -> dict[str, Any]:
    from mmengine.config import DictAction

    namespace = Namespace(options={})
    for pair in pairs:
        try:
            DictAction([], 'options')(None, namespace, [pair])
        except AssertionError, ValueError:
            sys.exit(f'error: --cfg-options: {pair!r} is not KEY=VALUE')
    return namespace.options
