import time

import numpy as np
import pytest
from scipy.stats import binom

from mmgeoshift.datasets.io.coco import build_coco_dataset, build_coco_results
from mmgeoshift.evaluation.bootstrap import compute_weighted_ap
from mmgeoshift.evaluation.detector_evaluation import Evaluation, evaluate_detectors
from mmgeoshift.evaluation.frame_comparison import compare_frames
from mmgeoshift.structures.annotated_image import AnnotatedImage
from tests.helpers.instances import make_instances
from tests.helpers.plain_coco import compute_coco_stats

A, B, C, D, E = ([20 * index, 0, 20 * index + 10, 10] for index in range(5))


def make_sample(*boxes, crowd=None):
    rows = [[*box, 0, 0] for box in boxes] + ([[*crowd, 0, 1]] if crowd else [])
    return AnnotatedImage.from_rows('', (500, 500), rows)


def build_evaluation(samples, *frames):
    """Each frame is a list of (box, score) of class 0."""
    detections = [make_instances(*([*box, score, 0] for box, score in rows)) for rows in frames]
    return Evaluation(samples, detections, [0], latency_ms=1)


def make_random_frame(rng, class_count):
    """Jittered, duplicated and mislabelled detections of objects and crowds."""
    corners, sides = rng.uniform(0, 300, (6, 2)), rng.uniform(10, 150, (6, 2))
    boxes, labels = np.hstack([corners, corners + sides]), rng.integers(class_count, size=6)
    sample = AnnotatedImage.from_rows('', (500, 500), np.c_[boxes, labels, rng.random(6) < 0.2])
    indices = rng.integers(6, size=rng.integers(12))
    jittered = boxes[indices] + rng.uniform(-4, 4, (len(indices), 4))
    labels = np.where(rng.random(len(indices)) < 0.2, 2, labels[indices])
    return sample, make_instances(*np.c_[jittered, rng.random(len(indices)), labels].tolist())


def test_weighted_ap_equals_pycocotools_on_repeated_frames():
    rng = np.random.default_rng(0)
    samples, detections = zip(*(make_random_frame(rng, n) for n in (3, 2, 2, 2, 2, 2)), strict=True)
    matches = Evaluation(samples, detections, [0, 1, 2], latency_ms=1).matches
    # The last row lacks class 2, which only the first frame has.
    weights = np.array([[1] * 6, [2, 0, 3, 0, 0, 1], [0, 1, 0, 4, 1, 0]])
    for counts, actual in zip(weights, compute_weighted_ap(matches, weights), strict=True):
        indices = np.repeat(range(6), counts)
        dataset = build_coco_dataset([samples[index] for index in indices], 'abc')
        results = [r for i, j in enumerate(indices) for r in build_coco_results(detections[j], i)]
        expected = compute_coco_stats(dataset, results)[:3]
        assert 0 < expected[0] < expected[1] < 100
        assert [actual.mean(), actual[0], actual[5]] == pytest.approx(expected)


def test_interval_matches_binomial_and_gain_is_paired():
    samples, found = [make_sample(A)] * 50, [(A, 0.9)]
    before, after = (build_evaluation(samples, *[found] * n, *[[]] * (50 - n)) for n in (25, 30))
    # Without false positives, AP is the recall, to one of its 101 levels.
    expected = 2 * np.array(binom.interval(0.95, 50, 0.5))
    assert before.describe_accuracy(['a'])['ap_interval'] == pytest.approx(expected, abs=3)
    # The two intervals overlap, but only five frames differ.
    expected = 2 * np.array(binom.interval(0.95, 50, 0.1))
    assert after.describe_gain(before)['ap_gain_interval'] == pytest.approx(expected, abs=3)


def test_threshold_maximizes_f1_and_skips_ignore_regions():
    frame = [(A, 0.9), (E, 0.85), (D, 0.8), (B, 0.625), (A, 0.375), (D, 0.3), (D, 0.2), (C, 0.1)]
    point = build_evaluation([make_sample(A, B, C, crowd=E)], frame).operating_point
    assert point == pytest.approx((0.5, 200 / 3, 200 / 3))


@pytest.mark.parametrize('frame', [[], [(B, 0.9)]])
def test_detector_without_correct_box_has_zero_ap_and_no_threshold(frame):
    evaluation = build_evaluation([make_sample(A), make_sample()], frame, [])
    accuracy = evaluation.describe_accuracy(['a'])
    assert (accuracy['ap'], accuracy['ap_interval']) == (0, [0, 0])
    assert [size['ap'] for size in accuracy['by_size'].values()] == [0, None, None]
    assert evaluation.describe_operation()['score_thr'] is None


def test_repeated_detector_runs_once_and_latency_excludes_loading(monkeypatch):
    durations = []

    class Detector:
        def detect(self, image):
            durations.append(0.02 if durations else 5)  # The first call is slow.
            return make_instances([*A, 0.9, 0])

    monkeypatch.setattr(time, 'perf_counter', lambda: sum(durations) + 100 * len(loaded))
    loaded = []
    first, second = evaluate_detectors([Detector()] * 2, [make_sample(A)] * 2, [0], loaded.append)
    assert first is second
    assert len(durations) == 3
    assert first.latency_ms == pytest.approx(20)


def get_statuses(boxes):
    return sorted((box.bbox, box.status) for box in boxes)


def test_frames_are_marked_and_ranked():
    samples = [make_sample(A), make_sample(A, B, C, D), make_sample(A)]
    before = build_evaluation(samples, [], [(A, 0.9), (B, 0.9)], [(A, 0.9)])
    after = build_evaluation(samples, [(A, 0.8)], [(E, 0.9), (A, 0.8), (C, 0.8)], [(A, 0.8)])
    frames = compare_frames(before, after, has_labels=True)
    assert [(frame.index, frame.improvement) for frame in frames] == [(1, -1), (2, 0), (0, 1)]
    assert get_statuses(frames[0].before) == [(A, 'kept'), (B, 'lost'), (D, 'missed')]
    expected = [(A, 'kept'), (B, 'lost'), (C, 'gained'), (D, 'missed'), (E, 'false-positive')]
    assert get_statuses(frames[0].after_with_lost) == expected

    [frame] = [frame for frame in compare_frames(before, after, False) if frame.index == 1]
    expected = [(A, 'kept'), (B, 'lost'), (C, 'gained'), (E, 'gained')]
    assert get_statuses(frame.after_with_lost) == expected
