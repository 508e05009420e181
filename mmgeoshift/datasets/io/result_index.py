"""Assign COCO image and category ids to the results of a detector."""

import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from mmengine.structures import InstanceData

from ...utils.class_names import match_classes
from ...utils.errors import GeoShiftError
from .coco import Record, build_coco_results, read_json
from .frame import Frame
from .frame_source import FrameSource
from .image_files import IMAGE_SUFFIXES, get_image_ids
from .images import format_file_errors


@dataclass(frozen=True)
class AnnotationIndex:
    """The images and categories of a user's COCO file.

    Attributes:
        path: The file.
        images: Its image entries, by normalized path relative to the image directory.
        categories: Its category entries.
    """

    path: str | Path
    images: dict[str, Record]
    categories: list[Record]


def read_annotation_index(path: str | Path, directory: str | Path) -> AnnotationIndex:
    """Read the images and categories of a COCO file, which need not have annotations.

    Args:
        path: The COCO file.
        directory: The directory that its ``file_name`` values are relative to.

    Returns:
        The index. Each of its images exists.
    """
    root = Path(directory).expanduser()
    if not root.is_dir():
        raise GeoShiftError(f'{directory}: must be the directory of the images in {path}')
    coco = read_json(path)
    try:
        entries = coco['images']
        paths = (root / image['file_name'].replace('\\', '/') for image in entries)
        names = (Path(os.path.relpath(file, root)).as_posix() for file in paths)
        images = dict(zip(names, entries, strict=True))
        categories = [dict(id=c['id'], name=str(c['name'])) for c in coco['categories']]
        if min(len(images), len({image['id'] for image in entries})) < len(entries):
            raise ValueError('two images have the same id or file_name')
        if len({category['id'] for category in categories}) < len(categories):
            raise ValueError('two categories have the same id')
    except KeyError as error:
        raise GeoShiftError(f'{path}: not a COCO file: an entry lacks the key {error}') from error
    except (AttributeError, TypeError, ValueError) as error:
        raise GeoShiftError(f'{path}: not a COCO file: {error}') from error
    if not images:
        raise GeoShiftError(f'{path}: lists no images')
    if missing := {name: 'no such file' for name in images if not os.path.isfile(root / name)}:
        raise GeoShiftError(
            f'{path}: {len(missing)} of its {len(images)} images are not in {directory}, which '
            f'file_name must be relative to:{format_file_errors(missing)}'
        )
    return AnnotationIndex(path, images, categories)


class ResultIndex:
    """The ids of the results on some footage, and the COCO file that explains them.

    Args:
        frames: The footage.
        classes: The detector's class names, in label order.
        annotations: The source of the ids. Without it they are those that ``convert`` assigns.

    Attributes:
        images: The COCO entry of each added frame.
    """

    def __init__(
        self, frames: FrameSource, classes: Sequence[str], annotations: AnnotationIndex | None
    ) -> None:
        self.images: list[Record] = []
        self._is_single_file, self._annotations = frames.is_single_file, annotations
        self._size_mismatches: dict[str, str] = {}
        self._class_notices: list[str] = []
        self._categories: list[Record] = [
            dict(id=label + 1, name=name) for label, name in enumerate(classes)
        ]
        self._category_ids = {label: label + 1 for label in range(len(classes))}
        self._image_ids: dict[str, int] = {}
        if annotations:
            self._match_categories(annotations, classes)
        elif not frames.is_single_file and any(
            file.lower().endswith(IMAGE_SUFFIXES) for file in frames.files
        ):
            self._image_ids = get_image_ids(frames.root)
            ids = ', '.join(f'{c["id"]}={c["name"]}' for c in self._categories)
            self._class_notices.append(
                f"The category ids are the detector's: {textwrap.shorten(ids, 200)}. To score the "
                'results against a COCO file, whose ids may differ, pass that file as annotations.'
            )
        self._unused_ids = count(len(self._image_ids) + 1)

    @property
    def notices(self) -> list[str]:
        """Sentences on the category ids, and on the image sizes that the annotations misstate."""
        if not self._size_mismatches:
            return self._class_notices
        details = format_file_errors(self._size_mismatches)
        return [*self._class_notices, f'The annotations state another image size:{details}']

    def add_frame(self, frame: Frame, detections: InstanceData) -> list[Record]:
        """Give a frame its id, and convert its detections.

        Args:
            frame: The frame.
            detections: As for ``build_coco_results``.

        Returns:
            The COCO results, without those of classes that the annotations lack.
        """
        height, width = frame.image.shape[:2]
        image: Record = dict(id=None, file_name=frame.name, width=width, height=height)
        if self._annotations:
            entry = self._annotations.images[frame.name]
            image.update(id=entry['id'], file_name=entry['file_name'])
            stated = entry.get('width', width), entry.get('height', height)
            if stated not in ((width, height), (str(width), str(height))):
                cause = f'is {width} x {height}, not {stated[0]} x {stated[1]}'
                self._size_mismatches[frame.name] = cause
        elif self._is_single_file:
            image['id'] = frame.index
        else:
            # The first page of a TIFF file takes the file's id, as in convert.
            image['id'] = self._image_ids.pop(frame.file, None) or next(self._unused_ids)
        if frame.timestamp is not None:
            timestamp = round(frame.timestamp, 6)
            image.update(video=frame.video, frame_index=frame.index, timestamp=timestamp)
        self.images.append(image)
        records = build_coco_results(detections, image['id'])
        return [
            record | dict(category_id=self._category_ids[label])
            for record, label in zip(records, detections.labels.tolist(), strict=True)
            if label in self._category_ids
        ]

    def build_dataset(self) -> dict[str, Any]:
        """Return the content of a COCO file with the added frames and no annotations."""
        return dict(info={}, images=self.images, categories=self._categories, annotations=[])

    def _match_categories(self, annotations: AnnotationIndex, classes: Sequence[str]) -> None:
        self._categories = annotations.categories
        names = [category['name'] for category in self._categories]
        matches = enumerate(match_classes(classes, names))
        indices = {label: index for label, index in matches if index is not None}
        if not indices:
            raise GeoShiftError(
                f'{annotations.path}: no category is a class of the detector. The file has '
                f'{names}, and the detector {list(classes)}'
            )
        self._category_ids = {label: self._categories[i]['id'] for label, i in indices.items()}
        if unmatched := [name for i, name in enumerate(names) if i not in indices.values()]:
            self._class_notices.append(f'No class of the detector matches {unmatched}.')
        if dropped := [name for label, name in enumerate(classes) if label not in indices]:
            self._class_notices.append(
                f'The annotations have no category for {dropped}, so those boxes are left out.'
            )
