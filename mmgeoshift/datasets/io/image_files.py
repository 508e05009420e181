"""List the image and video files in a directory tree."""

import json
import os
from contextlib import suppress
from pathlib import Path

from ...utils.errors import GeoShiftError
from ...utils.work_dir import has_checkpoints

IMAGE_SUFFIXES = (
    *('.avif', '.bmp', '.jpeg', '.jpg', '.pgm'),
    *('.png', '.ppm', '.tif', '.tiff', '.webp'),
)
VIDEO_SUFFIXES = (
    *('.3gp', '.asf', '.avi', '.dav', '.flv', '.h264', '.h265', '.hevc', '.m2ts', '.m4v', '.mjpeg'),
    *('.mkv', '.mov', '.mp4', '.mpeg', '.mpg', '.mts', '.mxf', '.ogv', '.ts', '.webm', '.wmv'),
)


def list_files(directory: str, suffixes: tuple[str, ...], skipped: dict[str, str]) -> list[str]:
    """List files recursively, following symlinks, except hidden ones and the output of runs.

    Args:
        directory: The directory to search.
        suffixes: The lower-case suffixes of the files to list.
        skipped: Receives the reason for each skipped path.

    Returns:
        The sorted paths.
    """
    root = Path(directory).expanduser()
    if not directory or not root.is_dir():
        raise GeoShiftError(f'{directory!r}: no such directory of images')
    paths, visited = [], set()

    def record_error(error: OSError) -> None:
        skipped[error.filename] = str(error.strerror)

    for parent, subdirectories, names in os.walk(root, followlinks=True, onerror=record_error):
        if (real_path := os.path.realpath(parent)) in visited:  # Symlinks may form a cycle.
            subdirectories.clear()
            continue
        visited.add(real_path)
        entries, subdirectories[:] = sorted([*subdirectories, *names]), []
        for name in entries:
            path = os.path.join(parent, name)
            if name.startswith('.'):
                skipped[path] = 'hidden'
            elif not os.path.isdir(path):
                if name.lower().endswith(suffixes):
                    paths.append(path)
                else:
                    skipped[path] = 'not named as an image'
            elif _is_work_dir(Path(path)):
                skipped[path] = 'the output directory of a run'
            else:
                subdirectories.append(name)
    return sorted(paths)


def _is_work_dir(directory: Path) -> bool:
    # Other programs also write files named run.json, so the content decides.
    with suppress(OSError, TypeError, ValueError):
        if has_checkpoints(directory):
            return True
        if (run_file := directory / 'run.json').is_file():
            return {'format_version', 'inputs'} <= set(json.loads(run_file.read_bytes()))
    return False


def list_images(directory: str, skipped: dict[str, str] | None = None) -> list[str]:
    """List image files as :func:`list_files` does.

    Args:
        directory: The directory to search.
        skipped: If given, receives the reason for each skipped path.

    Returns:
        The sorted image paths. There is at least one.
    """
    if not (paths := list_files(directory, IMAGE_SUFFIXES, {} if skipped is None else skipped)):
        raise GeoShiftError(f'{directory}: holds no images ({" ".join(IMAGE_SUFFIXES)})')
    return paths


def get_image_ids(root: str | Path) -> dict[str, int]:
    """Number the image files below a directory, so that ``convert`` and ``predict`` agree.

    An id depends only on the file names, not on which images are labelled or readable.

    Args:
        root: The directory to search.

    Returns:
        The 1-based position in the sorted listing, by POSIX path relative to ``root``.
    """
    directory = Path(root).expanduser()
    paths = enumerate(list_images(str(root)), 1)
    return {Path(path).relative_to(directory).as_posix(): image_id for image_id, path in paths}
