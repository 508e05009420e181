"""VisDrone reader."""

from pathlib import Path

from .labels import ParsedBox, ParsedDataset, ParsedLabels
from .pairing import pair_directories
from .text_parser import read_rows

CLASSES = (
    *('pedestrian', 'people', 'bicycle', 'car', 'van'),
    *('truck', 'tricycle', 'awning-tricycle', 'bus', 'motor'),
)
# 0 is an ignored region, and 11, "others", is not scored either.
_CLASS_BY_ID = (None, *CLASSES, None)


def read_visdrone(dataset: ParsedDataset) -> None:
    """Read VisDrone-DET annotations. Boxes with score 0 become ignore regions.

    Args:
        dataset: The dataset to fill.
    """
    dataset.classes = CLASSES
    pair_directories(dataset, 'annotations/*.txt', 'images', _parse_labels)


def _parse_labels(path: Path) -> ParsedLabels:
    boxes = []
    for row in read_rows(path, 'left top width height score category truncation occlusion', ','):
        x, y, width, height, score = row.get_numbers('left', 'top', 'width', 'height', 'score')
        name = _CLASS_BY_ID[row.get_integer('category', range(len(_CLASS_BY_ID)))]
        corners = row.check_corners(x, y, x + width, y + height)
        boxes.append(ParsedBox(name, corners, is_crowd=score == 0))
    return ParsedLabels(boxes)
