"""KITTI reader."""

from pathlib import Path

from .labels import ParsedBox, ParsedDataset, ParsedLabels
from .pairing import pair_directories
from .text_parser import read_rows

CLASSES = ('Car', 'Van', 'Truck', 'Pedestrian', 'Person_sitting', 'Cyclist', 'Tram', 'Misc')
_NUMERIC = 'truncated occluded alpha left top right bottom height width length x y z rotation_y'
# Other datasets in this format often write the class names in lower case.
_CANONICAL_NAMES = {name.lower(): name for name in CLASSES} | {'dontcare': None}


def read_kitti(dataset: ParsedDataset) -> None:
    """Read KITTI's object benchmark. ``DontCare`` boxes are ignored for every class.

    Args:
        dataset: The dataset to fill.
    """
    dataset.classes = CLASSES
    pair_directories(dataset, 'label_2/*.txt', 'image_2', _parse_labels, subdirectory='training')


def _parse_labels(path: Path) -> ParsedLabels:
    boxes = []
    # Result files have a score in an extra column.
    for row in read_rows(path, f'type {_NUMERIC}', extra_counts=(0, 1)):
        # Parse every column, to detect a class name with a space that shifts them.
        corners = row.check_corners(*row.get_numbers(*_NUMERIC.split())[3:7])
        name = row.cells['type']
        boxes.append(ParsedBox(_CANONICAL_NAMES.get(name.lower(), name), corners))
    return ParsedLabels(boxes)
