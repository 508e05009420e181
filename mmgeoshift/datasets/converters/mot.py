"""MOTChallenge reader."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...utils.errors import GeoShiftError
from .files import check_file_sizes, find_paths, require_paths
from .labels import ParsedBox, ParsedDataset
from .pairing import index_frames, list_image_paths, pair_frames
from .text_parser import Row, read_lines, read_rows

_COLUMNS = 'frame id left top width height flag class visibility'
_PEDESTRIAN, _UNPOWERED_VEHICLE, _CLASS_COUNT = 1, 6, 13
# A person on a vehicle, a static person, a distractor, a reflection and a crowd.
_DISTRACTOR_IDS = frozenset({2, 7, 8, 12, 13})


def read_mot(dataset: ParsedDataset) -> None:
    """Read MOT15, MOT17 or MOT20 ground truth. Distractor classes become ignore regions.

    A sequence with a gt/labels.txt, as CVAT writes it, has the classes of that file instead.

    Args:
        dataset: The dataset to fill.
    """
    seen_videos: set[str] = set()
    files = require_paths(dataset.root, 'gt/gt.txt', '*/gt/gt.txt', 'train/*/gt/gt.txt')
    for file in check_file_sizes(files):
        # MOT17 ships each video three times, with the results of three detectors.
        name = file.parents[1].resolve().name
        match = re.fullmatch(r'(MOT17-\d+)-(DPM|FRCNN|SDP)', name)
        video = match[1] if match else str(file)
        directories = find_paths(file.parents[1], 'img1')
        if video in seen_videos and name.lower() != (dataset.split or '').lower():
            dataset.skipped['repeated copies of a video'] += 1
            continue
        images = list_image_paths(directories[0]) if directories else []
        if images:
            seen_videos.add(video)
        class_names = _read_class_names(file.parent)
        dataset.classes = list(dict.fromkeys([*dataset.classes, *(class_names or ['pedestrian'])]))
        frames = index_frames(dataset, images)
        boxes = _parse_labels(dataset, file, class_names, name.startswith('MOT20'), 0 in frames)
        if 0 in frames and 0 not in boxes:  # The format numbers frames from 1.
            frames = {number + 1: path for number, path in frames.items()}
            dataset.adjusted['sequences whose image 0 is frame 1'] += 1
        pair_frames(dataset, boxes, frames)


def _read_class_names(directory: Path) -> list[str]:
    files = check_file_sizes(find_paths(directory, 'labels.txt'))
    names = [text for _, text in read_lines(files[0])] if files else []
    if files and not names:
        raise GeoShiftError(f'{files[0]}: names no class')
    return names


def _parse_labels(
    dataset: ParsedDataset, path: Path, class_names: Sequence[str], is_mot20: bool, has_zero: bool
) -> dict[int, list[ParsedBox]]:
    """Parse gt.txt. Frame 0 is allowed only if ``has_zero``, that is, if image 0 exists."""
    distractor_ids = _DISTRACTOR_IDS | {_UNPOWERED_VEHICLE} if is_mot20 else _DISTRACTOR_IDS
    frames: dict[int, list[ParsedBox]] = {}
    cell_count = 0
    for row in read_rows(path, _COLUMNS, ',', extra_counts=(0, 1)):
        cell_count = cell_count or row.cell_count
        if row.cell_count != cell_count:
            raise row.make_error(f'found {row.cell_count} values, not {cell_count} as above')
        class_id = _get_class_id(row, len(class_names))
        x, y, width, height, flag = row.get_numbers('left', 'top', 'width', 'height', 'flag')
        corners = row.check_corners(x - 1, y - 1, x - 1 + width, y - 1 + height)  # 1-based.
        boxes = frames.setdefault(row.get_integer('frame', range(0 if has_zero else 1, 2**31)), [])
        if class_names:
            boxes.append(ParsedBox(class_names[class_id - 1], corners, flag == 0))
        elif class_id == _PEDESTRIAN or class_id in distractor_ids:
            is_crowd = class_id != _PEDESTRIAN or flag == 0
            boxes.append(ParsedBox('pedestrian', corners, is_crowd))
        else:
            dataset.skipped['vehicles and occluders'] += 1
    return frames


def _get_class_id(row: Row, name_count: int) -> int:
    # MOT15 has one class, ten columns, and world coordinates in the last three.
    if row.cell_count == 10 and name_count <= 1:
        return 1
    return row.get_integer('class', range(1, (name_count or _CLASS_COUNT) + 1))
