"""Label the target frames with the current network and any other teachers, round by round."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np
import torch
from mmengine.structures import InstanceData
from rich.progress import Progress

from ..datasets.crops import MIN_OBJECT_SCORE
from ..datasets.io.frame_sampling import sample_indices
from ..evaluation.coco_metric import compute_agreement
from ..evaluation.matching import match_boxes
from ..geometry.boxes import Size
from ..structures.annotated_image import AnnotatedImage
from ..structures.view import View
from ..utils.dist_utils import map_across_ranks
from .effort import count_labelling_pixels
from .job import AdaptationJob
from .scale_estimation import SCORE_RATIO, Detections, compute_top_score
from .static_false_positives import find_static_boxes, remove_static_boxes
from .teacher import Teacher, TeacherViews
from .teacher_fusion import TeacherFusion, fuse_detectors
from .tracking import smooth_tracks
from .training import SCORE_THR_RANGE

# Frames are labelled in runs of this length, so that a video's can be tracked.
_RUN_LENGTH = 5
_STATIC_FRAME_COUNT = 48
# The student's weight against the labels rises from 0 to 1 over this range of the ratio of their
# counts of confident boxes. Training inflates scores, so a small excess may be no new object.
_COUNT_RATIO_RANGE = (1.3, 1.8)
# The AP50 of the detector's own boxes, against those fused with the other teachers', from which
# it labels further frames alone.
_MIN_OWN_AP50 = 85

# Maps frame indices to their boxes, with normalised scores. It runs the network once per frame.
type _FramePredictor = Callable[[Sequence[int]], list[InstanceData]]


class PseudoLabeller:
    """The pseudo-labels of a run.

    Args:
        job: The inputs of the adaptation.
        own: The network in training, with its views.
        teachers: The other teachers with their views, by name, in the order of their fusion.
        progress: The progress display.

    Attributes:
        detections: By frame index, the latest boxes, with scores normalised to at most 1.
        exceeds_base_detector: Whether they include the boxes of one of ``teachers``, or of a
            student with a weight above 0.5.
        teacher_weights: The weight of each of ``teachers`` against the boxes fused before it.
        static_boxes: The static false positives.
    """

    def __init__(
        self,
        job: AdaptationJob,
        own: TeacherViews,
        teachers: Mapping[str, TeacherViews],
        progress: Progress,
    ) -> None:
        self.job, self.own, self.teachers, self.progress = job, own, teachers, progress
        self.detections: dict[int, InstanceData] = {}
        self.exceeds_base_detector = False
        self.teacher_weights: dict[str, float] = {}
        self.static_boxes = InstanceData(bboxes=torch.zeros(0, 4))
        self._other_detections: dict[int, InstanceData] = {}

    def label_frames(self, steps: int, title: str) -> None:
        """Label all frames, or as many as suit the length of the training.

        Args:
            steps: The iterations of all rounds.
            title: The title of the progress bar.
        """
        own_count = self._count_frames([self.own], steps)
        indices, both_ways = self._select_frames(own_count), own_count >= 2 * len(self.job.frames)
        predict_own = self._build_predictor(self.own, both_ways, title)
        detections = self._label_with_teachers(predict_own, indices, steps, title)
        self.exceeds_base_detector = bool(detections)
        if not detections:
            own_boxes = self._update_static_boxes(predict_own(indices))
            detections = dict(zip(indices, own_boxes, strict=True))
        indices = sorted(detections)
        self._store(indices, [detections[index] for index in indices])
        self._label_other_classes(indices, title)

    def refine_labels(self, zoom: float, steps: int, title: str) -> bool:
        """Fuse the student's boxes into the labels, with a weight that grows with their number.

        A student that finds no more objects is a less accurate copy of its teacher, and its errors
        would accumulate from round to round.

        Args:
            zoom: The zoom that suited the base detector. The student needs less of it.
            steps: The iterations whose labelling budget it may use.
            title: The title of the progress bars.

        Returns:
            Whether the student's weight exceeds 0.5, in which case another round may follow.
        """
        views = [View(), View.from_zoom(zoom**0.5)]
        student = replace(self.own, views=views, reference_size=self.own.reference_size / zoom**0.5)
        predict_frames = self._build_predictor(student, False, title)
        indices = self.sample_labelled_indices()
        before = [self.detections[index] for index in indices]
        after = remove_static_boxes(predict_frames(indices), self.static_boxes)
        if not (weight := _compute_student_weight(after, before)):
            return False
        indices = list(self.detections)
        if is_dominant := weight > 0.5:
            indices = self._select_frames(self._count_frames([student], steps))
            self.exceeds_base_detector = True
        detections = remove_static_boxes(predict_frames(indices), self.static_boxes)
        pairs = zip(indices, detections, strict=True)
        self._store(indices, [self._fuse_with_labels(*pair, weight) for pair in pairs])
        self._label_other_classes(indices, title)
        return is_dominant

    def sample_labelled_indices(self) -> list[int]:
        """Return the indices of as many evenly spaced labelled frames as a view search takes."""
        keys = list(self.detections)
        return [keys[index] for index in sample_indices(len(keys), self.job.effort.frames)]

    def build_samples(self) -> list[AnnotatedImage]:
        """Return the labelled frames, with boxes in their original pixels and with scores."""
        samples = []
        static = self.static_boxes.bboxes
        for index, boxes in sorted(self.detections.items()):
            if index in self._other_detections:
                boxes = InstanceData.cat([boxes, self._other_detections[index]])
            frame, boxes = self.job.frames[index], boxes[boxes.scores > SCORE_THR_RANGE[0]]
            size = frame.image.shape[:2]
            scale = self.own.teacher.get_box_scale(size)
            fields = boxes.bboxes / scale, boxes.labels, boxes.bboxes[:0], boxes.labels[:0]
            extras = dict(image=frame.image, scores=boxes.scores, hard_negatives=static / scale)
            samples.append(AnnotatedImage(frame.name, size, *fields, **extras))
        return samples

    def _fuse_with_labels(self, index: int, boxes: InstanceData, weight: float) -> InstanceData:
        if weight == 1 or index not in self.detections:
            return boxes
        [size] = self._get_sizes([index])
        return fuse_detectors(self.detections[index], boxes, size, weight)

    def _label_with_teachers(
        self, predict_own: _FramePredictor, own_indices: Sequence[int], steps: int, title: str
    ) -> dict[int, InstanceData]:
        """Return the fused boxes by frame index, or ``{}`` if no teacher has a weight above 0."""
        if not self.teachers:
            return {}
        indices = self._select_frames(
            self._count_frames([self.own, *self.teachers.values()], steps)
        )
        fused = own_boxes = self._update_static_boxes(predict_own(indices))
        sizes = self._get_sizes(indices)
        for name, source in self.teachers.items():
            boxes = self._build_predictor(source, False, f'{title}, {name}')(indices)
            labels = torch.tensor(source.teacher.labels)
            fusion = TeacherFusion.fit(fused, boxes, labels, self.job.pretrains_on_labels)
            self.teacher_weights[name] = fusion.weight
            if fusion.weight:
                fused = normalize_scores(list(map(fusion.fuse, fused, boxes, sizes, strict=True)))
        if fused is own_boxes:  # Self-training amplifies even a small change of the labels.
            return {}
        detections = dict(zip(indices, fused, strict=True))
        # A teacher that changes little must not cost the frames that a run without it would label.
        missing = [index for index in own_indices if index not in detections]
        if missing and compute_pseudo_label_ap50(own_boxes, fused) >= _MIN_OWN_AP50:
            boxes = remove_static_boxes(predict_own(missing), self.static_boxes)
            detections.update(zip(missing, boxes, strict=True))
        return detections

    def _update_static_boxes(self, detections: Detections) -> list[InstanceData]:
        """Find the static false positives of ``detections``, and return the other boxes."""
        sampled = sample_indices(len(detections), _STATIC_FRAME_COUNT)
        self.static_boxes = find_static_boxes([detections[index] for index in sampled])
        return remove_static_boxes(detections, self.static_boxes)

    def _count_frames(self, sources: Sequence[TeacherViews], steps: int) -> int:
        [size] = self._get_sizes([0])
        frame_cost = sum(
            source.relative_flops * math.prod(view.get_canvas_size(size))
            for source in sources
            for view in source.views
        )
        return max(2 * self.job.effort.frames, int(count_labelling_pixels(steps) / frame_cost))

    def _select_frames(self, count: int) -> list[int]:
        runs = list(batched(range(len(self.job.frames)), _RUN_LENGTH, strict=False))
        run_indices = sample_indices(len(runs), math.ceil(count / _RUN_LENGTH))
        return [index for run_index in run_indices for index in runs[run_index]]

    def _get_sizes(self, indices: Sequence[int]) -> list[Size]:
        return [self.own.teacher.get_size(self.job.frames[index].image) for index in indices]

    def _store(self, indices: Sequence[int], detections: Detections) -> None:
        frames = [self.job.frames[index] for index in indices]
        smoothed = smooth_tracks(frames, normalize_scores(detections))
        self.detections = dict(zip(indices, smoothed, strict=True))

    def _build_predictor(
        self, source: TeacherViews, both_ways: bool, title: str
    ) -> _FramePredictor:
        """Build a cached predictor that mirrors every second view, or runs all ``both_ways``."""
        views = source.views
        groups = (views, views) if both_ways else (views[::2], views[1::2])
        plain, flipped = groups if self.job.allows_flip else (views, [])
        cache: dict[int, InstanceData] = {}

        def predict_frame(index: int) -> InstanceData:
            image = self.job.frames[index].image
            return source.teacher.predict_fused(image, plain, flipped, source.reference_size)

        def predict_frames(indices: Sequence[int]) -> list[InstanceData]:
            missing = [index for index in indices if index not in cache]
            results = map_across_ranks(predict_frame, missing, self.progress, title)
            cache.update(zip(missing, results, strict=True))
            return normalize_scores([cache[index].clone() for index in indices])

        return predict_frames

    def _label_other_classes(self, indices: Sequence[int], title: str) -> None:
        """Label the classes that are not adapted as the base detector does, to preserve them."""
        job = self.job
        if job.adapts_all_classes:
            return
        indices = [index for index in indices if index not in self._other_detections]
        teacher = Teacher.from_labels(job.base_detector, job.other_labels)
        detections = map_across_ranks(
            lambda index: teacher.predict_views(job.frames[index].image, [View()])[0],
            indices,
            self.progress,
            title,
        )
        self._other_detections.update(zip(indices, detections, strict=True))


def count_boxes(detections: Iterable[InstanceData], score_thr: float) -> int:
    """Count the boxes of all frames that score at least ``score_thr``."""
    return sum(int((frame.scores >= score_thr).sum()) for frame in detections)


def _compute_student_weight(detections: Detections, labels: Detections) -> float:
    count, label_count = (count_boxes(boxes, MIN_OBJECT_SCORE) for boxes in (detections, labels))
    return float(np.interp(count / max(1, label_count), _COUNT_RATIO_RANGE, (0, 1)))


def normalize_scores(detections: Detections) -> list[InstanceData]:
    """Divide the scores by the top score, so that any detector's reach 1.

    Args:
        detections: The detections of each frame. They are modified in place.

    Returns:
        The same detections.
    """
    top_score = compute_top_score(detections)
    for frame in detections:
        frame.scores = (frame.scores / top_score).clamp(max=1)
    return list(detections)


def compute_pseudo_label_ap50(detections: Detections, pseudo_labels: Detections) -> float:
    """Compute the AP50 of some detections against the confident pseudo-labels.

    A detection that matches only a weak pseudo-label is ignored: a student may score an object
    high that its teacher scored low.

    Args:
        detections: The detections of each frame.
        pseudo_labels: All boxes of the teacher in the same frames, with normalised scores.

    Returns:
        The AP50, from 0 to 100.
    """
    objects = [frame[frame.scores >= SCORE_RATIO] for frame in pseudo_labels]
    counted = (
        boxes[match_boxes(boxes, confident).any(1) | ~match_boxes(boxes, labels).any(1)]
        for boxes, confident, labels in zip(detections, objects, pseudo_labels, strict=True)
    )
    return compute_agreement(counted, objects).ap50
