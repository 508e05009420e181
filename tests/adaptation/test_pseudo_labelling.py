from dataclasses import replace

import pytest

from mmgeoshift.adaptation import Effort
from mmgeoshift.adaptation.missing_classes import label_missing_classes
from mmgeoshift.adaptation.pseudo_labelling import (
    PseudoLabeller,
    compute_pseudo_label_ap50,
    normalize_scores,
)
from mmgeoshift.adaptation.teacher import TeacherViews
from mmgeoshift.datasets.crops import CropSource
from mmgeoshift.structures.annotated_image import AnnotatedImage
from mmgeoshift.structures.view import View
from tests.helpers.adaptation import (
    NO_PROGRESS,
    assert_same_boxes,
    build_job,
    build_teacher,
    draw_boxes,
    load_square_detector,
    make_square,
)
from tests.helpers.instances import make_instances


@pytest.fixture
def detector(tmp_path):
    return load_square_detector(tmp_path)


def label_frames(job, zoom=1, external=None, steps=0):
    """Run the first round."""
    teacher = build_teacher(job.base_detector, {label: label for label in job.labels})
    own = TeacherViews(teacher, [View.from_zoom(zoom)], 40)
    teachers = dict(teacher=TeacherViews(build_teacher(external), [View()], 40)) if external else {}
    labeller = PseudoLabeller(job, own, teachers, NO_PROGRESS)
    labeller.label_frames(steps, '')
    return labeller


def test_scores_are_divided_by_top_score_over_all_classes():
    box = make_square(0, 0, 10)
    frames = [make_instances([*box, 0.6, 0], [*box, 0.3, 0], [*box, 0.15, 1]) for _ in range(10)]
    assert normalize_scores(frames)[0].scores.tolist() == pytest.approx([1, 0.5, 0.25])


@pytest.mark.parametrize(('steps', 'expected'), [(0, [*range(5), *range(10, 15)]), (9, range(15))])
def test_labelled_frames_span_footage_and_grow_with_training(steps, expected, detector):
    job = build_job(detector, [draw_boxes([make_square(10 * i, 0, 40)]) for i in range(15)])
    labeller = label_frames(replace(job, effort=Effort(frames=5)), steps=steps)
    boxes = [sample.boxes.round().tolist() for sample in labeller.build_samples()]
    assert boxes == [[make_square(10 * index, 0, 40)] for index in expected]


@pytest.mark.parametrize(('new_frame_count', 'is_replaced'), [(2, False), (12, True)])
def test_student_replaces_labels_if_it_finds_more_objects(new_frame_count, is_replaced, detector):
    known, new = make_square(10, 10, 40), make_square(100, 100, 40)
    job = build_job(detector, [draw_boxes([known]) for _ in range(12)])
    labeller = label_frames(job)
    for frame in job.frames[:new_frame_count]:
        frame.image[:] = draw_boxes([known, new])
    assert labeller.refine_labels(1, 0, '') == is_replaced
    assert_same_boxes(labeller.build_samples()[0].boxes, [known, new][: 1 + is_replaced])


@pytest.mark.parametrize(('new_frame_count', 'weight'), [(9, 0.3), (13, 0.7)])
def test_student_weight_grows_with_its_box_count(new_frame_count, weight, detector):
    known, new = make_square(10, 10, 40), make_square(100, 100, 40)
    images = [draw_boxes([known]) for _ in range(20)]
    labeller = label_frames(replace(build_job(detector, images), effort=Effort(frames=20)))
    for image in images[:new_frame_count]:
        image[:] = draw_boxes([known, new])
    assert labeller.refine_labels(1, 0, '') == labeller.exceeds_base_detector == (weight > 0.5)
    samples = labeller.build_samples()
    assert len(samples) == 20
    assert_same_boxes(samples[0].boxes, [known, new])
    assert samples[0].scores.tolist() == pytest.approx([1, weight], abs=0.01)


@pytest.mark.parametrize(('score', 'is_replaced'), [(0.6, False), (0.8, True)])
def test_student_replaces_labels_only_with_more_confident_boxes(score, is_replaced, detector):
    known, new = make_square(10, 10, 40), make_square(100, 100, 40)
    labeller = label_frames(build_job(detector, [draw_boxes([known]) for _ in range(12)]))
    labeller.own.teacher.predict_fused = lambda *_: make_instances([*known, 1, 0], [*new, score, 0])
    assert labeller.refine_labels(1, 0, '') == is_replaced


@pytest.mark.parametrize('fps', [None, 10])
def test_occluded_object_is_labelled_only_in_video(fps, detector):
    boxes = [[make_square(4 * index, y, 40) for y in (10, 70, 130)] for index in range(5)]
    images = [draw_boxes(frame[: 2 if index == 2 else 3]) for index, frame in enumerate(boxes)]
    sample = label_frames(build_job(detector, images, fps)).build_samples()[2]
    assert_same_boxes(sample.boxes, boxes[2][: 3 if fps else 2])


def test_static_false_positive_becomes_hard_negative_in_frame_pixels(detector):
    post = [480, 400, 580, 464]
    boxes = [[make_square(46 * index, y, 80) for y in (0, 100, 200)] for index in range(12)]
    images = [draw_boxes([*frame, post], size=(512, 640)) for frame in boxes]
    sample = label_frames(build_job(detector, images)).build_samples()[3]
    assert_same_boxes(sample.boxes, boxes[3])
    assert_same_boxes(sample.hard_negatives, [post])


def test_other_classes_are_labelled_at_base_size(detector):
    red, green = make_square(10, 10, 16), make_square(100, 100, 40)
    images = [draw_boxes([red], [green, make_square(200, 10, 16)])] * 4
    sample = label_frames(build_job(detector, images, labels=[0]), zoom=2.5).build_samples()[0]
    assert_same_boxes(sample.boxes[sample.labels == 0], [red])
    assert_same_boxes(sample.boxes[sample.labels == 1], [green])
    assert sample.scores.min() > 0.9


def test_classes_absent_from_annotations_are_labelled_by_base_detector(detector):
    red, green = make_square(10, 10, 80), make_square(200, 200, 80)
    sample = AnnotatedImage.from_rows('', (512, 640), [[*red, 0, 0]])
    sample = replace(sample, image=draw_boxes([red, make_square(400, 10, 80)], [green], (512, 640)))
    job = build_job(detector, [sample.image])
    [completed] = label_missing_classes(job, CropSource([sample], [1]), NO_PROGRESS).samples
    assert completed.labels.tolist() == [0, 1]
    assert_same_boxes(completed.boxes, [red, green])


def test_external_teacher_adds_objects_that_detector_misses(tmp_path):
    detector, external = (load_square_detector(tmp_path, penalty) for penalty in (20, 0))
    boxes = [[make_square(x, 10, 40), [x, 100, x + 57, 128]] for x in range(0, 240, 40)]
    job = build_job(detector, list(map(draw_boxes, boxes)))
    assert_same_boxes(label_frames(job).build_samples()[0].boxes, boxes[0][:1])
    sample = label_frames(job, external=external).build_samples()[0]
    assert_same_boxes(sample.boxes[sample.scores > 0.6], boxes[0])


@pytest.mark.parametrize(('penalty', 'frame_count'), [(0, 15), (20, 10)])
def test_detector_labels_further_frames_alone_if_teacher_adds_little(
    penalty, frame_count, tmp_path
):
    detector, external = (load_square_detector(tmp_path, value) for value in (penalty, 0))
    boxes = [[make_square(x, 10, 40), [x, 100, x + 57, 128]] for x in range(0, 240, 16)]
    job = replace(build_job(detector, list(map(draw_boxes, boxes))), effort=Effort(frames=2))
    samples = label_frames(job, external=external, steps=3).build_samples()
    assert [int((sample.scores > 0.6).sum()) for sample in samples] == [2] * frame_count


def test_teacher_that_detects_other_things_leaves_labels_unchanged(detector):
    job = build_job(detector, [draw_boxes([make_square(10 * i, 0, 40)]) for i in range(15)])
    job = replace(job, effort=Effort(frames=2))
    expected = label_frames(job, steps=3)
    external = TeacherViews(build_teacher(detector), [View()], 40)
    external.teacher.predict_fused = lambda *_: make_instances([*make_square(0, 150, 40), 1, 0])
    labeller = PseudoLabeller(job, expected.own, dict(teacher=external), NO_PROGRESS)
    labeller.label_frames(3, '')
    assert labeller.teacher_weights == dict(teacher=0)
    actual_rows, expected_rows = (
        [(s.path, s.boxes.tolist(), s.scores.tolist()) for s in result.build_samples()]
        for result in (labeller, expected)
    )
    assert actual_rows == expected_rows


def test_pseudo_label_ap50_ignores_weakly_labelled_objects_but_not_unsupported_boxes():
    confident, weak = [0, 0, 10, 10], [20, 0, 30, 10]
    labels = [make_instances([*confident, 0.9, 0], [*weak, 0.1, 0])]
    for other_box, expected in ((weak, 100), ([40, 0, 50, 10], 50)):
        detections = [make_instances([*other_box, 1.0, 0], [*confident, 0.8, 0])]
        assert compute_pseudo_label_ap50(detections, labels) == pytest.approx(expected)
    assert compute_pseudo_label_ap50([make_instances([*weak, 1.0, 0])], labels) == 0
