"""Okutama-Action reader."""

from pathlib import Path

from .files import check_file_sizes, require_paths
from .labels import NO_LABELS, ParsedBox, ParsedDataset
from .pairing import group_images_by_directory, index_frames, pair_frames
from .text_parser import read_rows

_COLUMNS = 'track xmin ymin xmax ymax frame lost occluded generated label'
_ACTION_COUNTS = range(2**31)
# The labels refer to the video resolution. The published frames are 1280 x 720.
_VIDEO_SIZE = (2160, 3840)


def read_okutama(dataset: ParsedDataset) -> None:
    """Read Okutama-Action labels, for videos that have been extracted to frames.

    Args:
        dataset: The dataset to fill.
    """
    dataset.classes = ('Person',)
    label_files: dict[str, Path] = {}
    for file in require_paths(dataset.root, 'Labels/*/3840x2160/*.txt', 'Labels/*.txt'):
        if label_files.setdefault(file.stem, file) != file:
            dataset.skipped['further label files of a video'] += 1
    check_file_sizes(label_files.values())
    images: dict[str, list[Path]] = {}
    for directory, paths in group_images_by_directory(dataset.root).items():
        images.setdefault(directory.name, []).extend(paths)

    for video, file in label_files.items():
        boxes, frames = _parse_labels(dataset, file), index_frames(dataset, images.pop(video, []))
        # Frames after the last labelled one may contain unlabelled objects.
        last_frame = max(boxes, default=-1)
        labelled = {index: path for index, path in frames.items() if index <= last_frame}
        dataset.skipped[NO_LABELS] += len(frames) - len(labelled)
        pair_frames(dataset, boxes, labelled, _VIDEO_SIZE)
    dataset.skipped[NO_LABELS] += sum(map(len, images.values()))


def _parse_labels(dataset: ParsedDataset, path: Path) -> dict[int, list[ParsedBox]]:
    frames: dict[int, list[ParsedBox]] = {}
    for row in read_rows(path, _COLUMNS, extra_counts=_ACTION_COUNTS):
        if row.cells['label'].strip('"').lower() != 'person':
            raise row.make_error('the tenth value must be "Person"')
        boxes = frames.setdefault(row.get_integer('frame'), [])
        if row.get_integer('lost', range(2)):
            dataset.skipped['boxes marked as lost'] += 1
        else:
            corners = row.check_corners(*row.get_numbers('xmin', 'ymin', 'xmax', 'ymax'))
            boxes.append(ParsedBox('Person', corners))
    return frames
