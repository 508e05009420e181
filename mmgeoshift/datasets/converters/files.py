"""Find label files and check their sizes."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from ...utils.errors import GeoShiftError

MIB = 2**20
MAX_LABEL_BYTES = 256 * MIB
# Parsed XML and YAML take many times their size.
MAX_BYTES_BY_SUFFIX = {'.xml': 16 * MIB, '.yaml': MIB, '.yml': MIB}


def find_paths(directory: Path, *patterns: str) -> list[Path]:
    """Glob case-insensitively, skipping hidden files such as macOS's ``._*``.

    Args:
        directory: The directory to search.
        patterns: Glob patterns relative to ``directory``.

    Returns:
        The sorted matches of each pattern in turn.
    """
    matches: list[Path] = []
    for pattern in patterns:
        level = [str(directory)]  # Strings, because Path is slow on large directories.
        for part in pattern.lower().split('/'):
            level = [
                f'{parent}/{name}'
                for parent in level
                if os.path.isdir(parent)
                for name in os.listdir(parent)
                if fnmatchcase(name.lower(), part) and not name.startswith('.')
            ]
        matches += map(Path, sorted(level, key=lambda path: path.split('/')))
    return matches


def require_paths(directory: Path, *patterns: str) -> list[Path]:
    """Like :func:`find_paths`, but raise ``GeoShiftError`` if nothing matches.

    Args:
        directory: The directory to search.
        patterns: Glob patterns relative to ``directory``.

    Returns:
        The matches of the first pattern that has any.
    """
    for pattern in patterns:
        if matches := find_paths(directory, pattern):
            return matches
    raise GeoShiftError(f'{directory}: the directory holds no {" or ".join(patterns)}')


def check_file_sizes(paths: Iterable[Path]) -> list[Path]:
    """Reject oversized label files before any is parsed.

    Args:
        paths: The label files.

    Returns:
        The same paths.
    """
    checked, total_bytes = [], 0
    for path in paths:
        if not path.is_file():
            raise GeoShiftError(f'{path}: a broken link, or not a file')
        size = path.stat().st_size
        total_bytes += size
        if size > (limit := MAX_BYTES_BY_SUFFIX.get(path.suffix.lower(), MAX_LABEL_BYTES)):
            raise GeoShiftError(f'{path}: larger than the limit of {limit // MIB} MiB')
        if total_bytes > MAX_LABEL_BYTES:
            raise GeoShiftError(
                f'{path}: the label files in total exceed the limit of {MAX_LABEL_BYTES // MIB} '
                'MiB. Convert the dataset in parts'
            )
        checked.append(path)
    return checked
