import pytest

from mmgeoshift.adaptation.scale_estimation import (
    ZOOMS,
    ScaleSweep,
    compute_score_slope,
    estimate_scale,
    select_confident,
)
from tests.helpers.adaptation import (
    BASE_SIZE,
    assert_same_boxes,
    make_square,
    simulate_detections,
)
from tests.helpers.instances import make_instances

# About a quarter of an octave, which is half a step of the sweep.
TOLERANCE = 0.19
CAR = make_square(20, 20, 60)
CLUTTER = [make_square(150 + 20 * index, 150, 14) for index in range(4)]


def build_sweep(detect):
    return ScaleSweep([BASE_SIZE] * 12, [[make_instances(*detect(z)) for z in ZOOMS]] * 12)


def detect_car_and_clutter(zoom):
    return simulate_detections([CAR], zoom) + [[*box, 0.999, 0] for box in CLUTTER if zoom >= 2]


@pytest.mark.parametrize('max_score', [0.99, 0.7])
@pytest.mark.parametrize('side', [16, 20, 28, 40, 57, 80, 100])
def test_zoom_scales_objects_to_reference_size(side, max_score):
    boxes = [make_square(10, 10, side), make_square(150, 120, side)]
    estimate = estimate_scale(build_sweep(lambda z: simulate_detections(boxes, z, max_score)))
    assert estimate.zoom == pytest.approx(40 / side, rel=TOLERANCE)
    assert estimate.reference_size == pytest.approx(40, rel=TOLERANCE)
    assert_same_boxes(estimate.objects[0].bboxes, boxes)


@pytest.mark.parametrize(('side', 'expected_sign'), [(28, 1), (57, -1)])
def test_score_slope_points_towards_preferred_size(side, expected_sign):
    sweep = build_sweep(lambda zoom: simulate_detections([make_square(10, 10, side)], zoom))
    assert compute_score_slope(sweep, ZOOMS.index(1)) * expected_sign > 1


def test_enclosing_objects_determine_zoom_instead_of_their_parts():
    whole, part = make_square(20, 20, 100), make_square(30, 30, 40)
    sweep = build_sweep(
        lambda zoom: simulate_detections([whole], zoom) + simulate_detections([part], zoom, 0.9)
    )
    estimate = estimate_scale(sweep)
    assert estimate.zoom < 0.6
    assert_same_boxes(estimate.objects[0].bboxes, [whole])


def test_confident_clutter_at_distant_zoom_is_ignored():
    estimate = estimate_scale(build_sweep(detect_car_and_clutter))
    assert estimate.zoom == pytest.approx(40 / 60, rel=TOLERANCE)
    assert_same_boxes(estimate.objects[0].bboxes, [CAR])


def test_stated_size_replaces_search():
    estimate = estimate_scale(build_sweep(detect_car_and_clutter), object_size=16)
    assert estimate.zoom == pytest.approx(estimate.reference_size / 16)
    assert estimate.zoom > 1.7
    assert_same_boxes(estimate.objects[0].bboxes, CLUTTER)


@pytest.mark.parametrize(('object_size', 'expected'), [(1, ZOOMS[-1]), (4000, ZOOMS[0])])
def test_zoom_is_clamped_to_sweep(object_size, expected):
    assert estimate_scale(build_sweep(detect_car_and_clutter), object_size).zoom == expected


@pytest.mark.parametrize('rows', [[], [[*CAR, 0.2, 0]]])
def test_footage_without_confident_boxes_keeps_zoom_1(rows):
    sweep = build_sweep(lambda zoom: rows)
    estimate = estimate_scale(sweep)
    assert estimate.zoom == 1
    assert not any(map(len, estimate.objects))


@pytest.mark.parametrize(('top_score', 'expected_count'), [(1.0, 1), (0.7, 2)])
def test_confidence_is_relative_to_top_score(top_score, expected_count):
    frames = [make_instances([*CAR, top_score, 0], [*CLUTTER[0], 0.5, 0])] * 12
    assert len(select_confident(frames)[0]) == expected_count
