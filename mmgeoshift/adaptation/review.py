"""Write the frames that are most worth labelling, with model-labelled boxes to correct."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..datasets.io.coco import build_coco_dataset
from ..datasets.io.frame_source import FrameSource
from ..datasets.io.images import load_image, write_image
from ..structures.annotated_image import AnnotatedImage
from ..utils.fileio import write_bytes, write_json

REVIEW_FRAME_COUNT = 10
_SCORE_THR = 0.5


def select_review_frames(samples: Sequence[AnnotatedImage]) -> list[AnnotatedImage]:
    """Choose from each tenth of the footage the frame with the most boxes and uncertainty.

    Args:
        samples: The model-labelled frames, in order.

    Returns:
        At most ``REVIEW_FRAME_COUNT`` of them.
    """

    def compute_value(index: int) -> float:
        scores = samples[index].scores
        # A confident box is one more example, and an uncertain one is also a likely correction.
        return 0 if scores is None else float((scores + 4 * scores * (1 - scores)).sum())

    parts = np.array_split(np.arange(len(samples)), REVIEW_FRAME_COUNT)
    return [samples[max(part.tolist(), key=compute_value)] for part in parts if len(part)]


def write_review_set(
    directory: Path, samples: Sequence[AnnotatedImage], classes: Sequence[str], frames: FrameSource
) -> None:
    """Write ``annotations.json`` and ``images/``, a COCO dataset for an annotation tool.

    Args:
        directory: The output directory.
        samples: The model-labelled frames, each with its name as ``path``.
        classes: The detector's class names.
        frames: The footage that they come from.
    """
    written = []
    for number, sample in enumerate(select_review_frames(samples), 1):
        original = Path(frames.root, sample.path)
        if frames.loader.is_custom:  # Only the original file gives that loader the same pixels.
            path = directory / 'images' / f'{number:02}{original.suffix}'
            write_bytes(path, original.read_bytes())
        else:
            image = load_image(sample)
            suffix = '.png' if image.dtype in (np.uint8, np.uint16) else '.tif'
            write_image(path := directory / 'images' / f'{number:02}{suffix}', image)
        keep = slice(None) if sample.scores is None else sample.scores >= _SCORE_THR
        boxes, labels = sample.boxes[keep], sample.labels[keep]
        written.append(replace(sample, path=path.name, boxes=boxes, labels=labels, scores=None))
    dataset = build_coco_dataset(written, classes, range(1, len(written) + 1), decimals=1)
    dataset['info'] = dict(description='Model-labelled by mmgeoshift')
    write_json(directory / 'annotations.json', dataset)
