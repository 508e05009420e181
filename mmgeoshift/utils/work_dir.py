"""Validate and lock the work directory of a run."""

import hashlib
import json
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from mmengine.dist import get_world_size

from . import fileio
from .dist_utils import run_on_main_rank
from .errors import GeoShiftError
from .work_dir_migration import list_earlier_configs

_RUN_FILE, _SUMMARY_FILE = 'run.json', 'summary.json'

type Summary = dict[str, Any]


def check_empty_directory(directory: str | Path) -> Path:
    """Check that a directory is writable, and empty or absent.

    Args:
        directory: The directory. A lock or temporary file of a killed run does not count.

    Returns:
        Its path, with ``~`` expanded.
    """
    path = Path(directory).expanduser()
    ignored = (fileio.TEMP_PREFIX, fileio.LOCK_NAME)
    try:
        is_empty = path.is_dir() and all(entry.name.startswith(ignored) for entry in path.iterdir())
    except OSError as error:
        raise GeoShiftError(f'{directory}: cannot be read: {error.strerror}') from error
    if path.exists() and not is_empty:
        raise GeoShiftError(f'{directory}: already exists and is not an empty directory')
    return check_writable(directory)


def check_writable(output: str | Path) -> Path:
    """Check that a path can be written, before the work that produces its content.

    Args:
        output: A file or directory, which need not exist.

    Returns:
        Its path, with ``~`` expanded.
    """
    path = Path(output).expanduser()
    parent = next(p for p in (path, *path.absolute().parents) if p.exists())
    if not (parent.is_dir() or parent == path) or not os.access(parent, os.W_OK):
        raise GeoShiftError(f'{output}: cannot be written: {parent} is not a writable directory')
    return path


def check_output_file(path: Path, suffix: str, overwrite: bool) -> None:
    """Check a command's ``--out`` file.

    Args:
        path: The file.
        suffix: The suffix that it must have, in lower case.
        overwrite: Whether it may exist.
    """
    if path.suffix.lower() != suffix or path.is_dir():
        raise GeoShiftError(f'{path}: --out must name a {suffix} file')
    if os.path.lexists(path) and not overwrite:
        raise GeoShiftError(f'{path}: already exists. Pass --overwrite to replace it')


def check_work_dir(work_dir: str | Path) -> Path:
    """Check that a directory is unused, or has a run.json for ``lock_work_dir`` to compare.

    Args:
        work_dir: The directory, which need not exist.

    Returns:
        Its path, with ``~`` expanded.
    """
    path = Path(work_dir).expanduser()
    return path if (path / _RUN_FILE).is_file() else check_empty_directory(work_dir)


@contextmanager
def lock_work_dir(work_dir: Path, command: str, inputs: Mapping[str, Any]) -> Iterator[None]:
    """Lock a work directory, which must be new or belong to a run with the same inputs.

    Args:
        work_dir: The directory. It is created if it is absent.
        command: Name of the command that uses it.
        inputs: What identifies the run, by the names that run.json stores. A ``Path`` is
            hashed by its content, and any other value by its JSON. An absent key equals None.
    """
    with ExitStack() as stack:
        run_on_main_rank(
            lambda: _acquire(stack, work_dir, _build_record(command, inputs, {}), inputs)
        )
        yield


@contextmanager
def open_run(
    work_dir: Path,
    command: str,
    inputs: Mapping[str, Any],
    files: Mapping[str, Iterable[str | Path]],
    list_outputs: Callable[[Summary], Iterable[str]],
) -> Iterator[Summary | None]:
    """Return the result of a finished run, or else lock its directory as ``lock_work_dir`` does.

    A run is finished if summary.json, which it must write last, and all its outputs exist. Such a
    directory is only read.

    Args:
        work_dir: As for ``lock_work_dir``.
        command: As for ``lock_work_dir``.
        inputs: As for ``lock_work_dir``.
        files: Lists of input files, by name. They are hashed by content and order, not by path.
        list_outputs: Maps a stored summary to the names of the files that its run wrote.

    Yields:
        The stored summary on every rank, or None if the caller must run.
    """
    with ExitStack() as stack:

        def open_directory() -> Summary | None:
            record = _build_record(command, inputs, files)
            _check_same_run(work_dir, record, inputs)
            if summary := _load_complete_summary(work_dir, list_outputs):
                return summary
            _acquire(stack, work_dir, record, inputs)
            # Another process may have finished before the lock was acquired.
            if summary := _load_complete_summary(work_dir, list_outputs):
                return summary
            (work_dir / _SUMMARY_FILE).unlink(missing_ok=True)  # It would describe other outputs.
            return None

        yield run_on_main_rank(open_directory)


def _acquire(
    stack: ExitStack, work_dir: Path, record: Mapping[str, Any], inputs: Mapping[str, Any]
) -> None:
    check_writable(work_dir).mkdir(parents=True, exist_ok=True)
    stack.enter_context(fileio.lock_directory(work_dir))
    _check_same_run(work_dir, record, inputs)
    if not (work_dir / _RUN_FILE).exists():
        fileio.write_json(work_dir / _RUN_FILE, record)


def _build_record(
    command: str, inputs: Mapping[str, Any], files: Mapping[str, Iterable[str | Path]]
) -> dict[str, Any]:
    """Build the content of run.json."""
    inputs = {'command': command, 'number of processes': get_world_size(), **inputs}
    with ThreadPoolExecutor() as executor:
        hashes = {name: list(executor.map(_hash_file, paths)) for name, paths in files.items()}
    return dict(
        format_version=fileio.FORMAT_VERSION,
        inputs={name: _compute_digest(value) for name, value in inputs.items()},
        files={name: _compute_digest(value or None) for name, value in hashes.items()},
    )


def _hash_file(path: str | Path) -> str:
    try:
        with Path(path).expanduser().open('rb') as file:
            return hashlib.file_digest(file, 'sha256').hexdigest()
    except OSError:  # The command reports or skips an unreadable input.
        return 'unreadable'


def _compute_digest(value: Any) -> str:
    if isinstance(value, Path):
        return _hash_file(value)[:16]
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]


def _check_same_run(work_dir: Path, record: Mapping[str, Any], inputs: Mapping[str, Any]) -> None:
    path = work_dir / _RUN_FILE
    if not path.exists():
        return
    try:
        stored = json.loads(path.read_bytes())
        version = stored['format_version']
        sections = {key: dict(stored.get(key, {})) for key in ('inputs', 'files')}
    except OSError as error:
        raise GeoShiftError(f'{path}: cannot be read: {error.strerror}') from error
    except (KeyError, TypeError, ValueError) as error:
        raise GeoShiftError(f'{work_dir}: is not an mmgeoshift work directory') from error
    fileio.check_format_version(version, work_dir)
    if 'files' in stored:
        names = [(key, name) for key, old in sections.items() for name in record[key] | old]
    else:  # Such a record has no file digests, and has the defaults that are now omitted.
        names = [('inputs', name) for name in record['inputs']]
        earlier_digests = set(map(_compute_digest, list_earlier_configs(inputs.get('config'))))
        if 'config' in inputs and sections['inputs'].get('config') in earlier_digests:
            names.remove(('inputs', 'config'))
    unset = _compute_digest(None)
    for key, name in names:
        if sections[key].get(name, unset) != record[key].get(name, unset):
            subject = f'{name} content' if key == 'files' else name
            raise GeoShiftError(
                f'{work_dir}: holds another run, whose {subject} differs. Choose another directory.'
            )


def _load_complete_summary(
    work_dir: Path, list_outputs: Callable[[Summary], Iterable[str]]
) -> Summary | None:
    path = work_dir / _SUMMARY_FILE
    try:
        summary = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return None
    except OSError as error:
        raise GeoShiftError(f'{path}: cannot be read: {error.strerror}') from error
    if not isinstance(summary, dict):
        return None
    missing = [name for name in list_outputs(summary) if not _is_intact(work_dir / name)]
    if missing and not os.access(work_dir, os.W_OK):
        raise GeoShiftError(
            f'{work_dir / missing[0]}: is missing or truncated, and the directory is not writable'
        )
    return None if missing else summary


def _is_intact(path: Path) -> bool:
    if path.suffix == '.pth':
        return zipfile.is_zipfile(path)  # A zip file's index is at its end.
    return path.exists() and path.stat().st_size > 0


def has_checkpoints(work_dir: Path) -> bool:
    """Return whether a training run has saved a checkpoint in ``work_dir``."""
    return (work_dir / 'last_checkpoint').exists()


def check_no_checkpoints(work_dir: Path) -> None:
    """Raise ``GeoShiftError`` if a new run would overwrite checkpoints in ``work_dir``."""
    if has_checkpoints(work_dir):
        raise GeoShiftError(
            f'{work_dir}: contains the checkpoints of another run. Set resume to continue it, or '
            'choose another work_dir.'
        )
