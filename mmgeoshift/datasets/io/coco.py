"""Read and write COCO annotation and result files."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.structures import InstanceData
from torch import Tensor

from ...structures.annotated_image import AnnotatedImage
from ...utils.class_names import match_classes
from ...utils.errors import GeoShiftError

MAX_COCO_BYTES = 2**31
_MAX_COORDINATE = 1e38  # x + width must be finite in float32.

type Record = dict[str, Any]


def _build_records(
    image_id: int, boxes: Tensor, labels: Tensor, key: str, values: Iterable[float]
) -> list[Record]:
    rows = zip(boxes.tolist(), labels.tolist(), values, strict=True)
    return [
        {'image_id': image_id, 'category_id': label + 1, 'bbox': [x, y, x2 - x, y2 - y], key: value}
        for (x, y, x2, y2), label, value in rows
    ]


def build_coco_results(detections: InstanceData, image_id: int) -> list[Record]:
    """Convert the detections of one image to COCO results.

    Args:
        detections: ``bboxes`` (N, 4) as xyxy in image pixels, ``labels`` (N,), ``scores`` (N,).
        image_id: The image's id.

    Returns:
        Records with ``image_id``, ``category_id`` (label + 1), ``bbox`` (xywh) and ``score``.
    """
    scores = detections.scores.tolist()
    return _build_records(image_id, detections.bboxes, detections.labels, 'score', scores)


def build_coco_annotations(sample: AnnotatedImage, image_id: int) -> list[Record]:
    """Convert the boxes and ignore regions of one image to COCO annotations.

    ``ptl`` hashes the result into run.json, so the keys and their order are stored data.

    Args:
        sample: The annotated image.
        image_id: The image's id.

    Returns:
        Records with ``image_id``, ``category_id`` (label + 1), ``bbox`` (xywh) and ``iscrowd``.
    """
    groups = (sample.boxes, sample.labels), (sample.ignored, sample.ignored_labels)
    records = []
    for iscrowd, (boxes, labels) in enumerate(groups):
        records += _build_records(image_id, boxes, labels, 'iscrowd', [iscrowd] * len(boxes))
    if sample.row_indices:
        return [record for _, record in sorted(zip(sample.row_indices, records, strict=True))]
    return records


def build_coco_dataset(
    samples: Iterable[AnnotatedImage],
    classes: Sequence[str],
    image_ids: Sequence[int] | None = None,
    decimals: int | None = None,
) -> dict[str, Any]:
    """Build the content of a COCO annotation file.

    Ignore regions are written as ``iscrowd``: pycocotools overwrites the key ``ignore``, and mmdet
    drops a box that has it, which makes the region background.

    Args:
        samples: The images, iterated once. Each ``path`` becomes a ``file_name``.
        classes: Class names by label. Category ids start at 1.
        image_ids: The id of each image. Defaults to its index.
        decimals: Round box widths and heights to this many decimal places.

    Returns:
        A dict with the keys ``info``, ``images``, ``categories`` and ``annotations``.
    """
    images, annotations = [], []
    for index, sample in enumerate(samples):
        image_id = index if image_ids is None else image_ids[index]
        height, width = sample.size
        images.append(dict(id=image_id, file_name=sample.path, width=width, height=height))
        annotations += build_coco_annotations(sample, image_id)
    for annotation_id, annotation in enumerate(annotations, 1):
        bbox = annotation['bbox']
        area = bbox[2] * bbox[3]
        if decimals is not None:
            bbox[2:] = round(bbox[2], decimals), round(bbox[3], decimals)
            area = round(bbox[2] * bbox[3], 2 * decimals)
        annotation.update(id=annotation_id, area=area)
    categories = [dict(id=index, name=name) for index, name in enumerate(classes, 1)]
    return dict(info={}, images=images, categories=categories, annotations=annotations)


def read_json(path: str | Path) -> Any:
    """Parse a COCO file of at most ``MAX_COCO_BYTES``, without validating its content.

    Args:
        path: A JSON file in UTF-8, UTF-16 or UTF-32.

    Returns:
        The parsed value.
    """
    file = Path(path).expanduser()
    try:
        if file.stat().st_size <= MAX_COCO_BYTES:
            return json.loads(file.read_bytes())
    except OSError as error:
        raise GeoShiftError(f'{path}: {error.strerror}') from error
    except (RecursionError, ValueError) as error:
        raise GeoShiftError(f'{path}: not a COCO file: {error}') from error
    raise GeoShiftError(f'{path}: larger than the limit of {MAX_COCO_BYTES // 2**20} MiB')


def read_coco(
    path: str | Path,
    images: str | Path,
    classes: Sequence[str],
    unmatched: dict[str, int] | None = None,
) -> list[AnnotatedImage]:
    """Read and validate a COCO annotation file.

    Args:
        path: The annotation file.
        images: The directory that its ``file_name`` values are relative to.
        classes: The classes to keep, matched by name. A box's label is its index here.
        unmatched: If given, receives the box count of each category that has boxes and matches
            no class.

    Returns:
        One annotated image for each entry of ``images`` in the file, in the same order.
    """
    image_directory = Path(images).expanduser()
    if not image_directory.is_dir():
        raise GeoShiftError(f'{images}: no such directory of images')
    coco = read_json(path)
    try:
        names = [category['name'] for category in coco['categories']]
        labels = match_classes(names, classes)
        samples = _parse_coco(coco, image_directory, labels)
    except KeyError as error:
        raise GeoShiftError(f'{path}: not a COCO file: an entry lacks the key {error}') from error
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise GeoShiftError(f'{path}: not a COCO file: {error}') from error
    if not any(len(sample.boxes) for sample in samples):
        raise GeoShiftError(
            f"{path}: no box is of the detector's classes. The file has {names}, and the "
            f'detector {list(classes)}'
        )
    if unmatched is not None:
        box_counts = Counter(annotation['category_id'] for annotation in coco['annotations'])
        for category, name, label in zip(coco['categories'], names, labels, strict=True):
            if label is None and (count := box_counts[category['id']]):
                unmatched[name] = unmatched.get(name, 0) + count
    return samples


def describe_unmatched(unmatched: Mapping[str, Mapping[str, int]]) -> list[str]:
    """Describe the categories that ``read_coco`` left out.

    Args:
        unmatched: The ``unmatched`` result of each dataset, by the dataset's name.

    Returns:
        One sentence for each dataset that has such a category.
    """
    return [
        f'{dataset}: these categories match no class of the detector, so their boxes are left '
        f'out: {", ".join(f"{name!r} ({count})" for name, count in counts.items())}.'
        for dataset, counts in unmatched.items()
        if counts
    ]


def _parse_coco(
    coco: dict[str, Any], image_directory: Path, labels: list[int | None]
) -> list[AnnotatedImage]:
    label_by_id = {c['id']: label for c, label in zip(coco['categories'], labels, strict=True)}
    rows: dict[Any, list[list[float]]] = {image['id']: [] for image in coco['images']}
    if len(rows) < len(coco['images']):
        raise ValueError('two images have the same id')
    for index, annotation in enumerate(coco['annotations']):
        for key, known_ids in (('image_id', rows), ('category_id', label_by_id)):
            if annotation[key] not in known_ids:
                raise ValueError(f'annotations[{index}] has the unlisted {key} {annotation[key]!r}')
        bbox = annotation['bbox']
        if len(bbox) != 4 or not (abs(np.array(bbox, float)) < _MAX_COORDINATE).all():
            raise ValueError(f'annotations[{index}].bbox must be four finite numbers')
        x, y, width, height = map(float, bbox)
        label = label_by_id[annotation['category_id']]
        if label is not None and width > 0 and height > 0:
            iscrowd = int(annotation.get('iscrowd') or annotation.get('ignore') or 0) != 0
            rows[annotation['image_id']].append([x, y, x + width, y + height, label, iscrowd])
    return [
        AnnotatedImage.from_rows(
            str(image_directory / image['file_name'].replace('\\', '/')),
            (int(image['height']), int(image['width'])),
            rows[image['id']],
        )
        for image in coco['images']
    ]
