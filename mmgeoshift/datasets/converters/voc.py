"""PASCAL VOC reader."""

from pathlib import Path

from .labels import ParsedBox, ParsedDataset, ParsedLabels
from .pairing import pair_directories
from .xml_parser import read_annotation


def read_voc(dataset: ParsedDataset) -> None:
    """Read VOC XML files. Objects marked ``difficult`` become ignore regions.

    Args:
        dataset: The dataset to fill.
    """
    # Pair by file name, because <filename> is not updated when files are renamed.
    pair_directories(dataset, 'Annotations/*.xml', 'JPEGImages', _parse_labels)


def _parse_labels(path: Path) -> ParsedLabels:
    root, boxes = read_annotation(path), []
    for node in root.find_all('object'):
        box = node.find_one('bndbox')
        x1, y1, x2, y2 = box.check_corners(*map(box.get_number, ('xmin', 'ymin', 'xmax', 'ymax')))
        is_difficult = bool(node.get_optional_number('difficult'))
        # Coordinates are 1-based and inclusive.
        boxes.append(ParsedBox(node.get_name(), (x1 - 1, y1 - 1, x2, y2), is_difficult))
    return ParsedLabels(boxes, root.get_size('size', 'height', 'width'))
