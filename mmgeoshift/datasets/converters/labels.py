"""Parser output: label files as written, before any image is opened or any class is mapped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...geometry.boxes import Size

Corners = tuple[float, float, float, float]
NO_IMAGE = 'labelled frames with no image'
NO_LABELS = 'images with no labels'
NORMALIZED = (1, 1)


class ParsedBox(NamedTuple):
    """One box of a label file.

    Attributes:
        name: The class name, or None for a region that is ignored for every class.
        corners: ``(x1, y1, x2, y2)``, where the first pixel spans 0 to 1.
        is_crowd: Whether the box is an ignore region of its class.
    """

    name: str | None
    corners: Corners
    is_crowd: bool = False


class ParsedLabels(NamedTuple):
    """The boxes that a label file gives for one image, in the file's coordinate frame.

    Attributes:
        boxes: The boxes, in file order.
        reference_size: The ``(height, width)`` that the coordinates refer to. None means the
            image's own size, and ``NORMALIZED`` means coordinates from 0 to 1.
    """

    boxes: Sequence[ParsedBox]
    reference_size: Size | None = None


@dataclass
class ParsedDataset:
    """The state of one conversion, which a reader fills.

    Attributes:
        root: The dataset directory.
        split: The requested split, or None for all.
        classes: The class names that the format defines, in its order. Boxes may add others.
        labels: The parsed labels, by image path.
        adjusted: Counts of images and boxes that were not taken as written, by adjustment.
        skipped: Counts of skipped images and boxes, by reason.
    """

    root: Path
    split: str | None = None
    classes: Sequence[str] = ()
    labels: dict[Path, ParsedLabels] = field(default_factory=dict)
    adjusted: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)

    def list_classes(self) -> list[str]:
        """List all class names.

        Returns:
            ``classes``, followed by the other names that the boxes use, sorted.
        """
        names = {box.name for labels in self.labels.values() for box in labels.boxes if box.name}
        return list(dict.fromkeys([*self.classes, *sorted(names)]))
