from dataclasses import replace

import pytest

from mmgeoshift.adaptation.tracking import smooth_tracks
from mmgeoshift.datasets.io.frame import Frame
from tests.helpers.adaptation import assert_same_boxes, make_ground_truth, make_square

FLICKER = make_square(200, 200, 40)


def make_frames(fps=10, count=7):
    return [Frame(str(index), None, 'a.mp4', index, index / fps) for index in range(count)]


def make_boxes(index, speed=4):
    return [make_square(speed * index, y, 40) for y in (0, 50, 100, 150)]


def make_detections(speed=4):
    """Frame 3 misses the first object, and has a false positive."""
    boxes = [make_boxes(index, speed) for index in range(7)]
    boxes[3][0] = FLICKER
    return list(map(make_ground_truth, boxes))


@pytest.mark.parametrize('fps', [5, 10, 30])
def test_missed_box_is_interpolated_and_single_frame_box_is_removed(fps):
    detections = make_detections()
    for index, frame in enumerate(smooth_tracks(make_frames(fps), detections)):
        assert_same_boxes(frame.bboxes, make_boxes(index), 1e-4)
        assert frame.scores.min() == 1
    assert detections[3].scores.min() == 1


def test_score_is_median_of_three_frames():
    detections = [make_ground_truth(make_boxes(index)) for index in range(3)]
    for frame, score in zip(detections, (0.9, 0.2, 0.7), strict=True):
        frame.scores[0] = score
    assert smooth_tracks(make_frames(count=3), detections)[1].scores.min() == pytest.approx(0.7)


@pytest.mark.parametrize(
    ('frames', 'speed'),
    [
        pytest.param([replace(f, timestamp=None) for f in make_frames()], 4, id='images'),
        pytest.param([replace(f, file=str(f.index < 4)) for f in make_frames()], 4, id='videos'),
        pytest.param(make_frames(fps=1), 4, id='low frame rate'),
        pytest.param(make_frames(), 35, id='fast objects'),
    ],
)
def test_untrackable_frame_is_unchanged(frames, speed):
    detections = make_detections(speed)
    assert smooth_tracks(frames, detections)[3].bboxes.tolist() == detections[3].bboxes.tolist()


@pytest.mark.parametrize('count', [1, 3])
def test_frames_without_boxes_stay_empty(count):
    results = smooth_tracks(make_frames(count=count), [make_ground_truth([])] * count)
    assert list(map(len, results)) == [0] * count
