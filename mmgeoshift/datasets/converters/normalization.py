"""Turn parsed labels into annotated images: map the classes, and scale and clip the boxes."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...geometry.boxes import Size
from ...structures.annotated_image import AnnotatedImage
from ...utils.errors import GeoShiftError
from ..io.image_files import get_image_ids
from ..io.image_headers import read_image_size
from .labels import NORMALIZED, ParsedDataset
from .selection import ClassSelection

MAX_ANNOTATIONS = 10_000_000
DECIMALS = 2


def build_annotated_images(
    dataset: ParsedDataset, paths: Sequence[Path], selection: ClassSelection
) -> Iterator[AnnotatedImage]:
    """Build the annotated images of a parsed dataset, one at a time.

    Args:
        dataset: The parsed dataset. Each image's labels are removed from it to free their memory,
            and its ``adjusted`` and ``skipped`` counts are updated.
        paths: The images to build.
        selection: The class mapping.

    Yields:
        Images with paths relative to ``dataset.root``, and boxes in image pixels that are clipped
        to the image and rounded to ``DECIMALS`` places.
    """
    # COCO has no class-agnostic ignore region, so each class gets a copy.
    labels_by_name = {
        name: range(len(selection.classes)) if label is None else [label]
        for name, label in selection.label_by_name.items()
    }
    names = (box.name for path in paths for box in dataset.labels[path].boxes)
    if (count := sum(len(labels_by_name.get(name, ())) for name in names)) > MAX_ANNOTATIONS:
        raise GeoShiftError(
            f'{dataset.root}: {count:,} annotations exceed the limit of {MAX_ANNOTATIONS:,}. '
            'Select fewer with classes or split'
        )
    for path in paths:
        height, width = size = read_image_size(path)
        boxes, reference_size = dataset.labels.pop(path)
        reference_size = reference_size or size
        if reference_size not in (size, NORMALIZED):
            _check_aspect_ratio(path, size, reference_size)
            dataset.adjusted['images whose boxes were scaled to their size'] += 1
        scale_x, scale_y = width / reference_size[1], height / reference_size[0]
        rows = []
        for name, (x1, y1, x2, y2), is_crowd in boxes:
            if name not in labels_by_name:
                dataset.skipped[f'boxes of the class {name}'] += 1
                continue
            x1, x2 = round(x1 * scale_x, DECIMALS), round(x2 * scale_x, DECIMALS)
            y1, y2 = round(y1 * scale_y, DECIMALS), round(y2 * scale_y, DECIMALS)
            clipped = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
            if clipped[2] <= clipped[0] or clipped[3] <= clipped[1]:
                dataset.skipped['boxes with no area inside the image'] += 1
                continue
            dataset.adjusted['boxes clipped to the image'] += clipped != (x1, y1, x2, y2)
            is_ignored = is_crowd or selection.label_by_name[name] is None
            rows += [(*clipped, label, is_ignored) for label in labels_by_name[name]]
        yield AnnotatedImage.from_rows(
            _get_file_name(dataset.root, path), size, rows, lossless=True
        )


def assign_image_ids(root: Path, paths: Sequence[Path]) -> list[int]:
    """Give images the ids that ``predict`` gives them for the same directory.

    Args:
        root: The dataset directory.
        paths: Images below ``root``.

    Returns:
        A distinct id for each path.
    """
    id_by_name = get_image_ids(root)
    new_ids = itertools.count(len(id_by_name) + 1)
    image_ids = [id_by_name.pop(_get_file_name(root, path), 0) for path in paths]
    if all(image_ids):
        return image_ids
    # A directory that symlinks give several names is listed under only one of them.
    id_by_target = {(root / name).resolve(): image_id for name, image_id in id_by_name.items()}
    return [
        image_id or id_by_target.pop(path.resolve(), 0) or next(new_ids)
        for path, image_id in zip(paths, image_ids, strict=True)
    ]


def _get_file_name(root: Path, path: Path) -> str:
    # The paths were listed from the root, and Path.relative_to is slow.
    return '/'.join(path.parts[len(root.parts) :])


def _check_aspect_ratio(path: Path, size: Size, reference: Size) -> None:
    """Accept a resized image, within a pixel per side, but not a cropped or rotated one."""
    if abs(size[0] * reference[1] - size[1] * reference[0]) > max(sum(size), sum(reference)):
        raise GeoShiftError(
            f'{path}: the image is {size[1]} x {size[0]}, but its labels are for '
            f'{reference[1]} x {reference[0]}. Supply the labelled image, or correct that size'
        )
