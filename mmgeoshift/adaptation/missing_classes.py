"""Complete a labelled dataset with model-labelled boxes of the classes that it lacks."""

from dataclasses import replace

import torch
from rich.progress import Progress

from ..datasets.crops import CropSource
from ..datasets.io.frame_sampling import sample_indices
from ..structures.annotated_image import AnnotatedImage
from ..structures.view import View
from ..utils.dist_utils import map_across_ranks
from .job import AdaptationJob
from .teacher import Teacher

_MAX_COMPLETED_IMAGES = 200


def label_missing_classes(job: AdaptationJob, source: CropSource, progress: Progress) -> CropSource:
    """Add the base detector's boxes of the classes that a labelled dataset does not cover.

    Without them, the objects of those classes would be trained as background.

    Args:
        job: The inputs of the adaptation.
        source: The labelled images.
        progress: The progress display.

    Returns:
        ``source`` if it has every class, or else up to ``_MAX_COMPLETED_IMAGES`` of its images.
    """
    present = {label for sample in source.samples for label in sample.labels.tolist()}
    missing = set(range(len(job.base_detector.classes))) - present
    if not missing:
        return source
    teacher = Teacher.from_labels(job.base_detector, missing)

    def complete_sample(index: int) -> AnnotatedImage:
        sample = source.samples[index]
        [boxes] = teacher.predict_views(source.load_image(sample), [View()])
        return replace(
            sample,
            boxes=torch.cat([sample.boxes, boxes.bboxes / teacher.get_box_scale(sample.size)]),
            labels=torch.cat([sample.labels, boxes.labels]),
            scores=torch.cat([torch.ones(len(sample.boxes)), boxes.scores]),
        )

    indices = sample_indices(len(source.samples), _MAX_COMPLETED_IMAGES)
    title = 'Labelling the other classes'
    return replace(source, samples=map_across_ranks(complete_sample, indices, progress, title))
