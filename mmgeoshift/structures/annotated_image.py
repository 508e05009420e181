"""An image with its box annotations."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..geometry.boxes import Size

_NO_BOXES = torch.zeros(0, 4)


@dataclass(frozen=True)
class AnnotatedImage:
    """An image and its boxes, which are ``(x1, y1, x2, y2)`` in image pixels.

    Args:
        path: Path of the image file.
        size: ``(height, width)`` after EXIF rotation.
        boxes: Object boxes, shape (N, 4).
        labels: Class indices of ``boxes``, shape (N,).
        ignored: Ignore regions, such as crowds, shape (M, 4).
        ignored_labels: Class indices of ``ignored``, shape (M,).
        scores: The confidence of each of ``boxes``, shape (N,), if they are model-labelled.
        hard_negatives: Background regions that the detector mistakes for objects, shape (K, 4).
        image: The decoded BGR image, shape (H, W, 3), if it is held in memory.
        row_indices: Position in a written COCO file of each of ``boxes`` and then of ``ignored``,
            among this image's annotations. By default they are written in that order.
    """

    path: str
    size: Size
    boxes: Tensor
    labels: Tensor
    ignored: Tensor
    ignored_labels: Tensor
    scores: Tensor | None = field(default=None, kw_only=True)
    hard_negatives: Tensor = field(default=_NO_BOXES, kw_only=True)
    image: np.ndarray | None = field(default=None, repr=False, kw_only=True)
    row_indices: Sequence[int] = field(default=(), repr=False, kw_only=True)

    @classmethod
    def from_rows(
        cls, path: str, size: Size, rows: Sequence[Sequence[float]], lossless: bool = False
    ) -> Self:
        """Split annotation rows into object boxes and ignore regions.

        Args:
            path: Path of the image file.
            size: ``(height, width)`` of the image.
            rows: ``(x1, y1, x2, y2, label, iscrowd)`` of each annotation.
            lossless: Keep float64 coordinates and the order of ``rows``, so that a COCO file
                reproduces them. Otherwise boxes are float32.

        Returns:
            The annotated image.
        """
        table = np.array(rows, np.float64 if lossless else np.float32).reshape(-1, 6)
        is_crowd = table[:, 5] != 0
        objects, crowds = table[~is_crowd], table[is_crowd]
        arrays = objects[:, :4], np.int64(objects[:, 4]), crowds[:, :4], np.int64(crowds[:, 4])
        row_indices = is_crowd.argsort(stable=True).tolist() if lossless and len(crowds) else ()
        return cls(path, size, *map(torch.from_numpy, arrays), row_indices=row_indices)
