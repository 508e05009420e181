"""Convert a dataset's annotations to COCO."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..datasets.converters import READERS, ParsedDataset
from ..datasets.converters.normalization import DECIMALS, assign_image_ids, build_annotated_images
from ..datasets.converters.selection import select_classes, select_images
from ..datasets.io.coco import build_coco_dataset
from ..utils.errors import GeoShiftError
from ..utils.fileio import write_atomically
from ..utils.work_dir import check_output_file


@dataclass(frozen=True)
class ConversionSummary:
    """Summary of a :func:`convert` run.

    Attributes:
        images: Image counts, by directory relative to the dataset root.
        boxes: Object counts by class, in category order.
        ignored: Counts of crowds and ignore regions, by class.
        adjusted: Counts of images and boxes that were not taken as written, by adjustment.
        skipped: Counts of skipped images and boxes, by reason.
    """

    images: dict[str, int]
    boxes: dict[str, int]
    ignored: dict[str, int]
    adjusted: dict[str, int]
    skipped: dict[str, int]


def convert(
    format: str,
    root: str | Path,
    out: str | Path,
    *,
    classes: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    split: str | None = None,
    overwrite: bool = False,
) -> ConversionSummary:
    """Convert a dataset's annotations to a COCO file.

    Args:
        format: One of cityscapes, kitti, mot, voc, yolo, visdrone, okutama and icg.
        root: The dataset directory. The written image names are relative to it.
        out: The .json file to write.
        classes: The classes to keep, in order, each as ``NAME`` or ``NEW=OLD,OLD``. By default,
            all that are not in ``ignore``.
        ignore: The classes whose boxes become ignore regions.
        split: Keep only this split: an image list in ImageSets, or a directory name.
        overwrite: Whether to replace an existing ``out``.

    Returns:
        Counts of what was written, adjusted and skipped.
    """
    if format.lower() not in READERS:
        raise GeoShiftError(f'{format!r} is not one of the formats: {", ".join(READERS)}')
    dataset, out_path = ParsedDataset(Path(root).expanduser(), split), Path(out).expanduser()
    try:
        if not dataset.root.is_dir():
            raise GeoShiftError(f'{root}: no such directory')
        # No reader opens a .json file, so no input file can be overwritten.
        check_output_file(out_path, '.json', overwrite)
        READERS[format.lower()](dataset)
        if not dataset.labels:
            raise GeoShiftError(f'{root}: no image has labels{_format_skipped(dataset)}')
        selection = select_classes(dataset.list_classes(), classes or (), ignore or ())
        paths = select_images(dataset)
        samples = build_annotated_images(dataset, paths, selection)
        image_ids = assign_image_ids(dataset.root, paths)
        coco = build_coco_dataset(samples, selection.classes, image_ids, DECIMALS)
        if not coco['annotations']:
            raise GeoShiftError(f'{root}: there is no box to write{_format_skipped(dataset)}')
        with write_atomically(out_path) as temp_path:
            temp_path.write_text(json.dumps(coco), encoding='ascii')
            # Another process may have created it since.
            check_output_file(out_path, '.json', overwrite)
    except OSError as error:
        raise GeoShiftError(f'{error.filename or out}: {error.strerror}') from error

    counts = Counter((record['category_id'], record['iscrowd']) for record in coco['annotations'])
    return ConversionSummary(
        images=dict(Counter(os.path.dirname(i['file_name']) or '.' for i in coco['images'])),
        boxes={c['name']: counts[c['id'], 0] for c in coco['categories']},
        ignored={c['name']: counts[c['id'], 1] for c in coco['categories']},
        adjusted=dict(+dataset.adjusted),
        skipped=dict(+dataset.skipped),
    )


def _format_skipped(dataset: ParsedDataset) -> str:
    return ''.join(f'; {reason}: {count}' for reason, count in (+dataset.skipped).items())
