"""The steps of an adaptation: search views, self-train in rounds, check, and choose views."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from mmengine.dist import get_world_size
from mmengine.structures import InstanceData
from rich.progress import Progress

from ..datasets.crops import (
    FEW_SHOT_AUGMENTATION,
    STRONG_AUGMENTATION,
    WEAK_AUGMENTATION,
    CropDataset,
    CropSource,
)
from ..datasets.io.frame_sampling import sample_indices
from ..engine.hooks.progress_hook import ProgressHook
from ..inference import Predictor
from ..structures.view import View
from ..utils.dist_utils import map_across_ranks
from .deployment import choose_deployments
from .effort import BATCH_SIZE, count_flops_per_pixel, get_crop_size
from .external_teacher import ExternalTeacher
from .job import AdaptationJob, AdaptationResult
from .missing_classes import label_missing_classes
from .pseudo_labelling import PseudoLabeller, compute_pseudo_label_ap50, count_boxes
from .scale_estimation import SCORE_RATIO, compute_typical_size
from .teacher import Teacher, TeacherViews
from .training import fine_tune
from .view_search import MIN_OBJECTS, ViewSearch

# The rounds after which the student may relabel the frames, and the iterations of each.
_MAX_ROUNDS, _ROUND_FRACTION = 3, 0.125
# A teacher runs offline, so the user's budget does not limit it. The detector's own fuses the zooms
# around the estimated one. An external one is usually larger, so its views are planned.
_TEACHER_ZOOM_FACTORS = (0.5, 0.5**0.5, 1.0, 2**0.5)
_EXTERNAL_TEACHER_BUDGET = 4.0
# A student agrees more with its labels at the zoom that made them, even where it is less accurate
# there. Shrinking adds no detail, so it must gain more than that bias, in AP per octave.
_STUDENT_SHRINK_COST = 15.0
# A student has collapsed if it keeps less than this fraction of the base detector's agreement.
_MIN_AGREEMENT_RATIO = 0.7


class AdaptationPipeline:
    """One adaptation. ``network`` is the working copy that labels frames and is trained on them.

    Args:
        job: The inputs.
        progress: The progress display.
    """

    def __init__(self, job: AdaptationJob, progress: Progress) -> None:
        self.job, self.progress, self.base = job, progress, job.base_detector
        self.network = self._build_teacher(self.base)
        indices = sample_indices(len(job.frames), job.effort.frames)
        self.images = [job.frames[index].image for index in indices]
        self.source, self.labelled = (
            label_missing_classes(job, source, progress) if source and job.can_train else None
            for source in (job.source, job.labelled)
        )

    def run(self) -> AdaptationResult:
        """Train the student, and choose the views through which it is deployed."""
        job = self.job
        base_search = self._train_on_source(self.source) if self.source else None
        search, labeller = self.build_labeller()
        skip_reason, agreement = self._self_train(labeller, search)

        student = self.base if skip_reason else self.base.rebuild(self.base.cfg, self.network.model)
        deployment = None
        if skip_reason or not self._deploys_student(labeller):
            base_search = base_search or search
            base_search.teacher = self._build_teacher(self.base)  # Its own has been trained since.
            deployment = choose_deployments(job, self.base, base_search, self.images)
            zooms = np.array([view.zoom for view in deployment[0].candidate.views])
            # The student is better, unless the budget affords the zoom that the base weights need.
            if not skip_reason and np.abs(np.log2(zooms / search.estimate.zoom)).min() >= 0.5:
                deployment = None
        uses_student = deployment is None
        adapted, plain = deployment or choose_deployments(
            job, student, self._search_student_views(labeller, search.estimate.zoom), self.images
        )
        return AdaptationResult(
            *(student, adapted.detector, plain.detector, adapted.candidate, plain.candidate),
            *(search, skip_reason, agreement),
            adapted_weights='student' if uses_student else 'stock',
            teacher_weight=labeller.teacher_weights.get('teacher'),
            static_boxes=labeller.static_boxes,
            pseudo_labels=labeller.build_samples(),
        )

    def build_labeller(self) -> tuple[ViewSearch, PseudoLabeller]:
        """Search the views of the network and of any external teacher, and label nothing yet."""
        search = self._search_views(self.network, 'Searching views', self.job.labelled)
        estimate = search.estimate
        views = [View.from_zoom(estimate.zoom * factor) for factor in _TEACHER_ZOOM_FACTORS]
        own = TeacherViews(search.teacher, views, estimate.reference_size)
        teachers = {}
        if self.job.pretrains_on_labels:
            # Training on a few frames makes the network forget the backgrounds that they lack.
            teachers['base detector'] = replace(own, teacher=self._build_teacher(self.base))
        if self.job.teacher:
            teachers['teacher'] = self._find_teacher_views(self.job.teacher)
        return search, PseudoLabeller(self.job, own, teachers, self.progress)

    def _train_on_source(self, source: CropSource) -> ViewSearch | None:
        """Train at object sizes from the source's to the target's.

        A wider range would make the network accept clutter of any size. The result is the view
        search of the base weights, or None if ``effort.wide_steps`` is 0.
        """
        if not (steps := self.job.effort.wide_steps):
            return None
        search = self._search_views(self.network, 'Measuring the objects', self.job.labelled)
        object_size = search.estimate.object_size
        zooms = np.geomspace(1, self._compute_source_zoom(source, object_size), 5).tolist()
        source = replace(source, zooms=zooms, augmentation=STRONG_AUGMENTATION)
        self._train('source', [source], steps, object_size)
        return search

    def _self_train(
        self, labeller: PseudoLabeller, search: ViewSearch
    ) -> tuple[str, dict[str, float]]:
        """Return why the weights must not be used, if so, and the agreements of the check."""
        job, zoom, object_size = self.job, search.estimate.zoom, search.estimate.object_size
        # Some crops are zoomed, since the student may label frames and be deployed behind views.
        zooms = [1, 1, 1, zoom**0.5]
        labelled = self.labelled and replace(self.labelled, augmentation=FEW_SHOT_AUGMENTATION)
        if labelled and job.pretrains_on_labels:
            teacher_zooms = [1, *(view.zoom for view in labeller.own.views)]
            sources = [replace(labelled, zooms=teacher_zooms)]
            self._train('labels', sources, job.effort.wide_steps, object_size)
        labeller.label_frames(job.effort.steps if job.can_train else 0, 'Labelling')
        first_labels, checked_indices = labeller.detections, labeller.sample_labelled_indices()
        object_count = count_boxes(first_labels.values(), SCORE_RATIO)
        if job.with_mask:
            return 'a mask head cannot be trained on boxes', {}
        if not job.can_train:
            return 'no iteration was allowed. A large detector needs a GPU or --max-iters', {}
        if object_count < MIN_OBJECTS and not labelled:
            return 'too few objects were found in the footage', {}

        def train_round(name: str, steps: int, is_last: bool) -> None:
            augmentation = WEAK_AUGMENTATION if is_last else STRONG_AUGMENTATION
            crop_zooms = zooms if self._deploys_student(labeller) or not is_last else [1]
            target = CropSource(labeller.build_samples(), crop_zooms, augmentation=augmentation)
            few_shot = labelled and replace(labelled, zooms=crop_zooms)
            source = self.source
            if source:  # Re-project it, so that its objects have the size of the target's.
                source_zoom = self._compute_source_zoom(source, object_size)
                source = replace(source, zooms=[source_zoom * z for z in crop_zooms])
            sources = [target, few_shot or target, target, source or few_shot or target]
            self._train(name, sources, steps, object_size, with_decay=is_last)

        # Strong augmentation makes a student find new objects, and weak makes its boxes accurate.
        steps, round_steps = job.effort.steps, int(_ROUND_FRACTION * job.effort.steps)
        for number in range(1, _MAX_ROUNDS + 1 if round_steps else 0):
            train_round(f'round {number}', round_steps, is_last=False)
            steps -= round_steps
            title = f'Labelling, round {number}'
            if not labeller.refine_labels(zoom, job.effort.steps // _MAX_ROUNDS, title):
                break
        train_round('last round', steps, is_last=True)

        agreement = self._measure_agreement(first_labels, checked_indices)
        if agreement['student'] < _MIN_AGREEMENT_RATIO * agreement['stock'] and not labelled:
            labeller.detections = first_labels  # The later ones came from that student.
            return 'the student lost objects that the base detector finds', agreement
        return '', agreement

    def _deploys_student(self, labeller: PseudoLabeller) -> bool:
        """A student that only copies the base detector's boxes is no better than it in views."""
        return bool(self.job.source or self.job.labelled) or labeller.exceeds_base_detector

    def _measure_agreement(
        self, labels: Mapping[int, InstanceData], indices: Sequence[int]
    ) -> dict[str, float]:
        networks = dict(stock=self._build_teacher(self.base), student=self.network)
        results = map_across_ranks(
            lambda image: [net.predict_views(image, [View()])[0] for net in networks.values()],
            [self.job.frames[index].image for index in indices],
            self.progress,
            'Checking the student',
        )
        by_network = zip(networks, zip(*results, strict=True), strict=True)
        references = [labels[index] for index in indices]
        return {name: compute_pseudo_label_ap50(frames, references) for name, frames in by_network}

    def _find_teacher_views(self, external: ExternalTeacher) -> TeacherViews:
        flops = [count_flops_per_pixel(d, self.images[0]) for d in (external.detector, self.base)]
        ratio = flops[0] / flops[1]
        teacher = Teacher(external.detector, self.base.pipeline, external.label_map)
        frame_count = max(6, round(len(self.images) / max(1, ratio)))
        title = 'Searching views for the teacher'
        teacher_search = self._search_views(teacher, title, self.job.labelled, frame_count)
        best = teacher_search.rank_candidates(_EXTERNAL_TEACHER_BUDGET)[0]
        return TeacherViews(teacher, best.views, teacher_search.estimate.reference_size, ratio)

    def _search_views(
        self,
        teacher: Teacher,
        title: str,
        labelled: CropSource | None = None,
        frame_count: int | None = None,
    ) -> ViewSearch:
        job, frame_count = self.job, frame_count or self.job.effort.frames
        if labelled:
            indices = sample_indices(len(labelled.samples), frame_count)
            samples, ground_truth = [labelled.samples[index] for index in indices], []
            for sample in samples:
                boxes = sample.boxes * teacher.get_box_scale(sample.size)
                keep = torch.isin(sample.labels, torch.tensor(teacher.labels))
                ground_truth.append(InstanceData(bboxes=boxes, labels=sample.labels)[keep])
            images = list(map(labelled.load_image, samples))
            return ViewSearch(teacher, images, self.progress, title, ground_truth=ground_truth)
        images = [self.images[index] for index in sample_indices(len(self.images), frame_count)]
        scale = math.sqrt(math.prod(self.base.pipeline.get_scale_factor(images[0].shape[:2])))
        object_size = job.object_size and job.object_size * scale
        return ViewSearch(teacher, images, self.progress, title, object_size)

    def _search_student_views(self, labeller: PseudoLabeller, zoom: float) -> ViewSearch:
        """Judge by the pseudo-labels: the student's own boxes would reward its false positives."""
        detections, indices = labeller.detections, labeller.sample_labelled_indices()
        objects = [detections[i][detections[i].scores >= SCORE_RATIO] for i in indices]
        images = [self.job.frames[index].image for index in indices]
        title = 'Searching views for the student'
        # Over half an octave above the largest zoom at which it was trained.
        max_zoom = 1.5 * max(1, zoom**0.5)
        return ViewSearch(
            self.network,
            images,
            self.progress,
            title,
            ground_truth=objects,
            max_zoom=max_zoom,
            shrink_cost=_STUDENT_SHRINK_COST,
        )

    def _train(
        self,
        name: str,
        sources: Sequence[CropSource],
        steps: int,
        object_size: float,
        with_decay: bool = False,
    ) -> None:
        job, length = self.job, steps * BATCH_SIZE * get_world_size()
        crops = CropDataset(
            sources,
            self.base.pipeline.get_scale_factor,
            get_crop_size(object_size),
            length,
            job.allows_flip,
            # Each training draws other crops.
            seed=int(np.random.SeedSequence([job.seed, *name.encode()]).generate_state(1)[0]),
        )
        hook = ProgressHook(self.progress, f'Training, {name}')
        work_dir = job.scratch_dir / name.replace(' ', '_')
        model, cfg = self.network.model, self.base.cfg
        fine_tune(model, cfg, crops, work_dir, hook, with_decay, job.effort.steps)

    def _build_teacher(self, detector: Predictor) -> Teacher:
        return Teacher.from_labels(detector, self.job.labels)

    def _compute_source_zoom(self, source: CropSource, object_size: float) -> float:
        """Compute the zoom that scales the source's typical object to ``object_size``."""
        labels, get_scale = torch.tensor(self.job.labels), self.network.get_box_scale
        boxes = [s.boxes[torch.isin(s.labels, labels)] * get_scale(s.size) for s in source.samples]
        return min(max(object_size / (compute_typical_size(boxes) or object_size), 0.25), 4)
