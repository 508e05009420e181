"""Atomic file writes, directory locks and the format version of stored data."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from .errors import GeoShiftError

FORMAT_VERSION = 1  # Of checkpoints, run.json and summary.json.
FORMAT_KEY = 'mmgeoshift_format'
TEMP_PREFIX, LOCK_NAME = '.draft-', '.lock'


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Replace a file only if the block that writes it raises no exception.

    Args:
        path: The destination. Missing parent directories are created.

    Yields:
        A hidden temporary path with the same directory and suffix, for the block to write.
    """
    temp_path = path.with_name(f'{TEMP_PREFIX}{os.urandom(6).hex()}{path.suffix}')
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temp_path
        with temp_path.open('rb+') as file:
            os.fsync(file.fileno())
        temp_path.replace(path)
    except OSError as error:
        raise GeoShiftError(
            f'{path}: cannot be written: {error.strerror}. Earlier files are intact.'
        ) from error
    finally:
        if temp_path.exists():
            temp_path.unlink()


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    """Write ``data`` to ``path`` atomically."""
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(data)


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    """Write ``value`` to ``path`` atomically, with ``indent`` as for ``json.dumps``."""
    write_bytes(path, f'{json.dumps(value, indent=indent)}\n'.encode())


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    """Write ``checkpoint`` to ``path`` atomically, with the format version in its ``meta``."""
    meta = {**checkpoint.get('meta', {}), FORMAT_KEY: FORMAT_VERSION}
    buffer = io.BytesIO()  # torch's file writer hides the OSError of a full disk.
    torch.save({**checkpoint, 'meta': meta}, buffer)
    write_bytes(path, buffer.getbuffer())


def check_format_version(version: Any, path: str | Path) -> None:
    """Raise ``GeoShiftError`` unless ``version``, read from ``path``, is ``FORMAT_VERSION``."""
    if version != FORMAT_VERSION:
        raise GeoShiftError(
            f'{path}: has format version {version!r}, and this mmgeoshift reads {FORMAT_VERSION}. '
            'Upgrade mmgeoshift.'
        )


def remove_temp_files(directory: Path) -> None:
    """Delete the temporary files that a killed process left in ``directory``."""
    for path in directory.glob(f'{TEMP_PREFIX}*'):
        path.unlink()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock a directory against other runs, and delete its stale temporary files.

    Args:
        directory: The directory. The operating system releases its lock if the process dies.
    """
    try:
        lock = FileLock(directory / LOCK_NAME).acquire(blocking=False)
    except Timeout:
        raise GeoShiftError(f'{directory}: is in use by another running process') from None
    except OSError as error:
        raise GeoShiftError(f'{directory}: cannot be written: {error.strerror}') from error
    with lock:
        remove_temp_files(directory)
        yield
