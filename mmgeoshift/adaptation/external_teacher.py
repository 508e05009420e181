"""Load another detector as a teacher, and match its classes with the base detector's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..inference import Predictor
from ..inference.coco_teacher import COCO_CLASSES, load_coco_teacher
from ..inference.loading import check_inference, load_detector
from ..utils.class_names import match_classes
from ..utils.errors import GeoShiftError


@dataclass(frozen=True)
class ExternalTeacher:
    """Another detector that helps to label the target frames.

    Args:
        detector: The detector.
        label_map: The base detector's label for each of its labels that is used.
    """

    detector: Predictor
    label_map: Mapping[int, int]


def load_teacher(
    teacher: str | Path | None,
    checkpoint: str | Path | None,
    mapping: Sequence[str] | None,
    base: Predictor,
    labels: Sequence[int],
    image: np.ndarray,
) -> ExternalTeacher | None:
    """Load the external teacher, and match its classes with the base detector's.

    Args:
        teacher: ``'coco'`` or a config, if given.
        checkpoint: The config's checkpoint.
        mapping: Entries ``CLASS=TEACHER_CLASS,...``. Other classes match by name.
        base: The base detector.
        labels: The classes to adapt.
        image: A target frame, on which the teacher must run.

    Returns:
        The teacher, or None if the option is absent.
    """
    if teacher is None:
        if checkpoint is not None or mapping:
            raise GeoShiftError('--teacher-checkpoint and --teacher-classes need --teacher')
        return None
    is_coco = str(teacher).lower() == 'coco'
    if is_coco == (checkpoint is not None):
        raise GeoShiftError('--teacher takes either coco, or a config with --teacher-checkpoint')
    if checkpoint is None:  # Check everything before the download.
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise GeoShiftError(
                "--teacher coco needs 8-bit BGR frames, and the detector's pipeline loads "
                f'{image.dtype} of shape {image.shape}'
            )
        label_map = _map_classes(COCO_CLASSES, base.classes, labels, mapping or ())
        detector = load_coco_teacher(base.device)
    else:
        detector = load_detector(teacher, checkpoint, str(base.device))
        if 'detector_type' in detector.cfg.model:
            raise GeoShiftError(f"--teacher {teacher}: is wrapped. Pass a plain detector's config.")
        label_map = _map_classes(detector.classes, base.classes, labels, mapping or ())
    check_inference(detector, image, teacher)
    return ExternalTeacher(detector, label_map)


def suggest_teacher(classes: Sequence[str]) -> list[str]:
    """Return a notice if the COCO teacher knows any of ``classes``, or else an empty list."""
    matches = zip(classes, match_classes(classes, COCO_CLASSES), strict=True)
    if not (known := [name for name, label in matches if label is not None]):
        return []
    names = ', '.join(known[:5]) + ', ...' * (len(known) > 5)
    return [f'--teacher coco knows {names}, and may label this footage better. It is a download.']


def _map_classes(
    teacher_classes: Sequence[str],
    classes: Sequence[str],
    labels: Sequence[int],
    mapping: Sequence[str],
) -> dict[int, int]:
    explicit: dict[int, int] = {}
    for entry in [mapping] if isinstance(mapping, str) else mapping:
        name, _, sources = entry.partition('=')
        [label] = match_classes([name], classes)
        if label is None or label not in labels or not sources:
            raise GeoShiftError(
                f'--teacher-classes: {entry!r} must be CLASS=TEACHER_CLASS,... with CLASS one of '
                f'{[classes[label] for label in labels]}'
            )
        names = sources.split(',')
        for source, index in zip(names, match_classes(names, teacher_classes), strict=True):
            if index is None or explicit.setdefault(index, label) != label:
                raise GeoShiftError(
                    f'--teacher-classes: {source!r} must be given once, and be one of the '
                    f"teacher's {list(teacher_classes)}"
                )
    by_name = enumerate(match_classes(teacher_classes, classes))
    unmapped = set(labels) - set(explicit.values())
    label_map = {i: label for i, label in by_name if label is not None and label in unmapped}
    if not (label_map := label_map | explicit):
        raise GeoShiftError(
            f'--teacher: none of its classes is one of {[classes[label] for label in labels]}. '
            'Map them with --teacher-classes CLASS=TEACHER_CLASS.'
        )
    return label_map
