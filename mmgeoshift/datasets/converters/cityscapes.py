"""Cityscapes reader."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from ...utils.errors import GeoShiftError
from ..io.image_headers import open_image
from .files import find_paths, require_paths
from .labels import Corners, ParsedBox, ParsedDataset, ParsedLabels
from .pairing import pair_files

_CLASS_BY_ID = {
    **{24: 'person', 25: 'rider', 26: 'car', 27: 'truck', 28: 'bus'},
    **{31: 'train', 32: 'motorcycle', 33: 'bicycle'},
}
_UNSCORED_IDS = (29, 30)
_MASK_PATTERN = '*/*_gtFine_instanceIds.png'


def read_cityscapes(dataset: ParsedDataset) -> None:
    """Read Cityscapes instance masks. A box bounds the visible pixels of its object.

    Args:
        dataset: The dataset to fill.
    """
    dataset.classes = tuple(_CLASS_BY_ID.values())
    split = dataset.split or '*'  # Masks are slow to decode, so other splits are not opened.
    masks = require_paths(dataset.root, f'gtFine/{split}/{_MASK_PATTERN}')
    # The test split's masks are blank, and would be read as images without objects.
    test_masks = set(find_paths(dataset.root, f'gtFine/test/{_MASK_PATTERN}'))
    pair_files(
        dataset,
        [mask for mask in masks if mask not in test_masks],
        require_paths(dataset.root, f'leftImg8bit/{split}/*/*_leftImg8bit.*'),
        partial(_parse_labels, dataset),
        key=lambda path: path.name.lower().rsplit('_gtfine', 1)[0].rsplit('_leftimg8bit', 1)[0],
    )


def _parse_labels(dataset: ParsedDataset, path: Path) -> ParsedLabels:
    with open_image(path) as image:
        mode, ids = image.mode, np.asarray(image)
    if mode != 'I;16':
        raise GeoShiftError(f'{path}: an instance mask has one 16-bit channel, but this is {mode}')
    boxes = []
    # A pixel holds 1000 x class + instance, or only the class id in a group.
    for value, corners in _find_boxes(ids).items():
        class_id = value // 1000 or value
        if class_id in _UNSCORED_IDS:
            dataset.skipped['caravans and trailers'] += 1
        elif class_id in _CLASS_BY_ID and value >= 1000:
            boxes.append(ParsedBox(_CLASS_BY_ID[class_id], corners))
        elif class_id in _CLASS_BY_ID:
            # All groups of a class have one value, so each connected component gets its own box.
            components, _ = ndimage.label(ids == value, np.ones((3, 3)))
            crowds = _find_boxes(components).values()
            boxes += [ParsedBox(_CLASS_BY_ID[class_id], box, is_crowd=True) for box in crowds]
        elif value >= 1000:
            raise GeoShiftError(f'{path}: the value {value} is not an instance of any class')
    return ParsedLabels(boxes, (ids.shape[0], ids.shape[1]))


def _find_boxes(ids: np.ndarray) -> dict[int, Corners]:
    return {
        value: (slices[1].start, slices[0].start, slices[1].stop, slices[0].stop)
        for value, slices in enumerate(ndimage.find_objects(ids), 1)
        if slices
    }
