"""Pair label files with their images."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from ...geometry.boxes import Size
from ...utils.errors import GeoShiftError
from ..io.image_files import list_images
from .files import check_file_sizes, require_paths
from .labels import NO_IMAGE, NO_LABELS, ParsedBox, ParsedDataset, ParsedLabels


def list_image_paths(directory: Path) -> list[Path]:
    """List images recursively.

    Args:
        directory: The directory to search.

    Returns:
        The sorted image paths.
    """
    return [Path(path) for path in list_images(str(directory))]


def group_images_by_directory(root: Path) -> dict[Path, list[Path]]:
    """List images recursively, grouped by parent directory.

    Args:
        root: The directory to search.

    Returns:
        The sorted image paths of each directory.
    """
    directories: dict[Path, list[Path]] = {}
    for image in list_image_paths(root):
        directories.setdefault(image.parent, []).append(image)
    return directories


def _index_paths[Key](paths: Iterable[Path], key: Callable[[Path], Key]) -> dict[Key, Path]:
    path_by_key: dict[Key, Path] = {}
    for path in paths:
        if (other := path_by_key.setdefault(key(path), path)) != path:
            raise GeoShiftError(f'{other} and {path} are for the same frame. Remove one')
    return path_by_key


def pair_files(
    dataset: ParsedDataset,
    files: Iterable[Path],
    images: Iterable[Path],
    parse_labels: Callable[[Path], ParsedLabels],
    *,
    key: Callable[[Path], str] = lambda path: path.stem,
    keep_unlabelled: bool = False,
) -> None:
    """Read a format that has one label file per image.

    Args:
        dataset: The dataset to fill.
        files: The label files.
        images: The image files.
        parse_labels: Parses one label file.
        key: Maps a label file and its image to the same key.
        keep_unlabelled: Treat an image without a label file as empty instead of skipping it.
    """
    label_files, image_files = _index_paths(check_file_sizes(files), key), _index_paths(images, key)
    dataset.skipped[NO_IMAGE] += len(label_files.keys() - image_files.keys())
    for name, image in image_files.items():
        if name in label_files:
            dataset.labels[image] = parse_labels(label_files[name])
        elif keep_unlabelled:
            dataset.labels[image] = ParsedLabels([])
            dataset.adjusted['images with no label file, kept as empty'] += 1
        else:
            dataset.skipped[NO_LABELS] += 1


def pair_directories(
    dataset: ParsedDataset,
    pattern: str,
    image_directory: str,
    parse_labels: Callable[[Path], ParsedLabels],
    subdirectory: str = '',
) -> None:
    """Read a directory of label files and the matching directory of images.

    Args:
        dataset: The dataset to fill.
        pattern: Glob pattern of the label files, relative to the dataset root.
        image_directory: The image directory, relative to the same root.
        parse_labels: Parses one label file.
        subdirectory: An alternative root below ``dataset.root``.
    """
    patterns = [pattern, f'{subdirectory}/{pattern}'] if subdirectory else [pattern]
    files = require_paths(dataset.root, *patterns)
    image_root = require_paths(files[0].parents[pattern.count('/')], image_directory)[0]
    pair_files(dataset, files, list_image_paths(image_root), parse_labels)


def index_frames(dataset: ParsedDataset, images: Sequence[Path]) -> dict[int, Path]:
    """Index the frames of a video by their numeric file names, or else by the numbers they end in.

    Args:
        dataset: The dataset, which counts the other images as skipped.
        images: The image files of one video.

    Returns:
        The image paths by frame number.
    """
    numbers = {image: int(image.stem) for image in images if image.stem.isdecimal()} or {
        image: int(match[0]) for image in images if (match := re.search(r'\d+$', image.stem))
    }
    dataset.skipped[NO_LABELS] += len(images) - len(numbers)
    return _index_paths(list(numbers), numbers.__getitem__)


def pair_frames(
    dataset: ParsedDataset,
    boxes: Mapping[int, Sequence[ParsedBox]],
    frames: Mapping[int, Path],
    reference_size: Size | None = None,
) -> None:
    """Add one video. A frame without boxes is treated as empty.

    Args:
        dataset: The dataset to fill.
        boxes: The boxes by frame number.
        frames: The image paths by frame number.
        reference_size: See :class:`ParsedLabels`.
    """
    dataset.skipped[NO_IMAGE] += len(boxes.keys() - frames.keys())
    for index in sorted(frames):
        dataset.labels[frames[index]] = ParsedLabels(boxes.get(index, []), reference_size)
