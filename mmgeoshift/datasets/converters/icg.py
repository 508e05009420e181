"""Reader for TU Graz's Semantic Drone Dataset (ICG)."""

from functools import partial
from pathlib import Path

from .labels import ParsedBox, ParsedDataset, ParsedLabels
from .pairing import pair_directories
from .xml_parser import read_annotation

# Redistributions often pair downscaled images with the original labels.
_ORIGINAL_SIZE = (4000, 6000)


def read_icg(dataset: ParsedDataset) -> None:
    """Read the person boxes from LabelMe XML files.

    Args:
        dataset: The dataset to fill.
    """
    dataset.classes = ('person',)
    pattern = 'gt/bounding_box/label_me_xml/*.xml'
    pair_directories(dataset, pattern, 'images', partial(_parse_labels, dataset), 'training_set')


def _parse_labels(dataset: ParsedDataset, path: Path) -> ParsedLabels:
    root, boxes = read_annotation(path), []
    for node in root.find_all('object'):
        if node.get_optional_number('deleted'):
            dataset.skipped['objects marked as deleted'] += 1
            continue
        polygon = node.find_one('polygon')
        if not (points := polygon.find_all('pt')):
            raise polygon.make_error('<polygon> has no <pt>')
        xs, ys = ([point.get_number(axis) for point in points] for axis in 'xy')
        boxes.append(ParsedBox(node.get_name(), (min(xs), min(ys), max(xs), max(ys))))
    return ParsedLabels(boxes, root.get_size('imagesize', 'nrows', 'ncols') or _ORIGINAL_SIZE)
