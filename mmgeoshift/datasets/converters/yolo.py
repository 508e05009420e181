"""YOLO reader."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from ...utils.errors import GeoShiftError
from .files import check_file_sizes, find_paths
from .labels import NO_LABELS, NORMALIZED, Corners, ParsedBox, ParsedDataset, ParsedLabels
from .pairing import group_images_by_directory, pair_files
from .text_parser import Row, read_lines
from .yolo_names import has_keypoints, read_class_names

# Rounding and augmentation move values slightly outside [0, 1]. Pixel values are far larger.
_BOX_TOLERANCE = 0.1
_POLYGON_TOLERANCE = 0.5  # The corners of an oriented box may lie well outside the image.


def read_yolo(dataset: ParsedDataset) -> None:
    """Read YOLO labels in the Ultralytics or Darknet layout.

    A polygon or an oriented box becomes its enclosing box.

    Args:
        dataset: The dataset to fill.
    """
    names, images = read_class_names(dataset.root), group_images_by_directory(dataset.root)
    files = {parent: _find_label_files(dataset.root, parent, images[parent]) for parent in images}
    if not any(files.values()):
        raise GeoShiftError(f'{dataset.root}: no image has a .txt file beside it or in labels/')
    check_file_sizes(file for paths in files.values() for file in paths)
    parse_labels = partial(_parse_labels, dataset, names, has_keypoints(dataset.root))
    for directory, paths in files.items():
        if paths:
            pair_files(dataset, paths, images[directory], parse_labels, keep_unlabelled=True)
        else:
            dataset.skipped[NO_LABELS] += len(images[directory])
    dataset.classes = list(names.values()) or sorted(dataset.list_classes(), key=int)


def _find_label_files(root: Path, directory: Path, images: list[Path]) -> list[Path]:
    """Search the path with its last ``images`` replaced by ``labels``, then ``directory``."""
    parts = directory.relative_to(root).parts
    label_directories = [
        labels_root.joinpath(*parts[depth + 1 :])
        for depth, part in enumerate(parts)
        if part.lower() == 'images'
        for labels_root in find_paths(root.joinpath(*parts[:depth]), 'labels')
    ]
    stems = {image.stem for image in images}
    for candidate in (*label_directories[-1:], directory):
        files = [p for p in find_paths(candidate, '*.txt') if p.name.lower() != 'classes.txt']
        # A stray README.txt must not make unlabelled images count as empty.
        if any(file.stem in stems for file in files):
            return files
    return []


def _parse_labels(
    dataset: ParsedDataset, names: Mapping[int, str], is_pose: bool, path: Path
) -> ParsedLabels:
    boxes = []
    for location, text in read_lines(path):
        first, *cells = text.split()
        row = Row(path, location.line, {'class': first}, 1 + len(cells))
        if len(cells) == 4 or (is_pose and len(cells) > 4):  # Keypoints follow the box.
            corners = _parse_box(row, cells[:4])
        elif len(cells) >= 6 and len(cells) % 2 == 0:
            corners = _parse_polygon(row, cells)
            dataset.adjusted['polygons and oriented boxes read as their enclosing boxes'] += 1
        else:
            raise row.make_error(
                'expected 5 values separated by spaces (class x y width height), or a class and '
                f'at least 3 polygon points (x y), but found {row.cell_count} values'
            )
        class_id = row.get_integer('class')
        if names and class_id not in names:
            raise row.make_error(f'class {class_id} is not among the {len(names)} that have names')
        boxes.append(ParsedBox(names.get(class_id, str(class_id)), corners))
    return ParsedLabels(boxes, NORMALIZED)


def _parse_box(row: Row, cells: list[str]) -> Corners:
    columns = ('x', 'y', 'width', 'height')
    x, y, width, height = values = list(map(row.parse_number, columns, cells, strict=True))
    _check_normalized(row, 'x, y, width and height', values, _BOX_TOLERANCE)
    return row.check_corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _parse_polygon(row: Row, cells: list[str]) -> Corners:
    values = [row.parse_number('a polygon coordinate', cell) for cell in cells]
    _check_normalized(row, 'polygon coordinates', values, _POLYGON_TOLERANCE)
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])


def _check_normalized(row: Row, name: str, values: list[float], tolerance: float) -> None:
    if min(values) < -tolerance or max(values) > 1 + tolerance:
        raise row.make_error(f'{name} must be normalized to the range 0 to 1')
