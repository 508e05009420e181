import copy
import math

import pytest
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample

from mmgeoshift import GeoShiftError
from mmgeoshift.models import FeatureLevel, HomographyNeck
from mmgeoshift.models.necks.fitted_views import limit_views
from mmgeoshift.models.necks.smoothed_gradient import (
    build_view_loss,
    compute_detection_error,
    perturb_homographies,
)
from mmgeoshift.structures.view import View
from tests.helpers.instances import make_instances
from tests.helpers.zoo import build_small_config, calibrate_model, make_batch, wrap_detector

LEVELS = [FeatureLevel(2, 4, 2.0), FeatureLevel(2, 8, 4.0)]
MEAN = dict(type='MeanAggregator')


def extract_pyramid(images):
    return F.avg_pool2d(images, 4), F.avg_pool2d(images, 8)


def make_coordinate_image(height, width):
    """Each pixel holds its own centre, as fractions of the width and height."""
    x, y = ((torch.arange(count) + 0.5) / count for count in (width, height))
    return torch.stack(torch.meshgrid(x, y, indexing='xy'))[None]


@pytest.mark.parametrize(
    'rows',
    [[[2, 2, 0, 0]], [[2, 2, 0.2, -0.1]], [[2, 2, 0, 0], [1, 1, 0, 0], [1.7, 2.3, -0.2, 0.1]]],
)
def test_features_are_aligned_on_the_grid_of_the_first_view(rows):
    neck = HomographyNeck(LEVELS, init=rows, aggregator=MEAN, base_size=(96, 64))
    maps = neck(make_coordinate_image(256, 384), extract_pyramid)
    for level, actual in zip(LEVELS, maps, strict=True):
        expected = make_coordinate_image(128 // level.stride, 192 // level.stride)
        inner = (..., slice(2, -2), slice(2, -2))
        torch.testing.assert_close(actual[inner], expected[inner], atol=2e-3, rtol=0)


def test_view_at_half_the_zoom_feeds_the_next_coarser_level():
    def extract_level_ids(images):
        return [torch.full_like(x, 10.0**index) for index, x in enumerate(extract_pyramid(images))]

    rows = [[2, 2, 0, 0], [1, 1, 0, 0]]
    neck = HomographyNeck(LEVELS, init=rows, aggregator=MEAN, base_size=(96, 64))
    fine, coarse = neck(torch.zeros(1, 2, 64, 96), extract_level_ids)
    torch.testing.assert_close(fine, torch.ones_like(fine))
    torch.testing.assert_close(coarse, torch.full_like(coarse, (10 + 1) / 2))


@pytest.fixture
def detectors():
    """A plain detector, and its weights behind one view that halves a 192 x 256 frame."""
    config = build_small_config()
    plain = MODELS.build(copy.deepcopy(config))
    calibrate_model(plain)
    neck = dict(init='identity', num_homographies=1, aggregator=MEAN, base_size=(128, 96))
    fitted = wrap_detector(config, homography_neck=neck, fast_layers=False)
    fitted.load_state_dict(plain.state_dict(), strict=False)
    return plain.eval(), fitted.eval()


@torch.no_grad()
def test_identity_view_is_the_plain_detector_on_the_resized_frame(detectors):
    plain, fitted = detectors
    inputs, samples = make_batch(fitted, [(192, 256)])
    resized = F.interpolate(inputs, (96, 128), mode='bilinear', antialias=True)
    metainfo = dict(img_shape=(96, 128), ori_shape=(192, 256), scale_factor=(0.5, 0.5))
    expected = plain.predict(resized, [DetDataSample(metainfo=metainfo)])[0].pred_instances
    actual = fitted.predict(inputs, samples)[0].pred_instances
    assert len(expected)
    torch.testing.assert_close(actual.bboxes, expected.bboxes, atol=1e-3, rtol=0)


def test_source_bypasses_the_views(detectors):
    plain, fitted = detectors
    batch = make_batch(plain)
    torch.testing.assert_close(fitted.loss(*batch), plain.loss(*batch))


def test_smoothed_gradient_of_a_quadratic_is_unbiased():
    params = torch.tensor([[1.5, 0.8, 0.1, -0.2]], requires_grad=True)

    def compute_loss(x):
        return (x[0, 0] / x[0, 1]).log().square() / 2 + 3 * x[:, 2:].square().sum()

    draw_count = 1000
    for _ in range(draw_count):
        pair, step = perturb_homographies(params)
        (build_view_loss(list(map(compute_loss, pair)), step) / draw_count).backward()
    [expected] = torch.autograd.grad(compute_loss(params), params)
    torch.testing.assert_close(params.grad, expected, atol=0.15, rtol=0)


def test_detection_error_counts_missed_objects_and_false_positives():
    objects = make_instances([0, 0, 10, 10, 1, 0], [50, 50, 60, 60, 1, 0])
    predictions = make_instances([0, 0, 10, 10, 0.8, 0], [50, 50, 60, 60, 0.5, 1])
    assert compute_detection_error(predictions, objects) == pytest.approx((0.04 + 1 + 0.25) / 3)
    assert compute_detection_error(predictions[:0], objects) == pytest.approx(2 / 3)
    assert compute_detection_error(predictions, objects[:0]) == pytest.approx(0.64 + 0.25)


def measure_canvas_area(params, size):
    canvases = [View(tuple(row)).get_canvas_size(size) for row in params.tolist()]
    return sum(map(math.prod, canvases)) / math.prod(size)


def test_limit_views_bounds_the_canvases_and_keeps_their_shape():
    params = torch.tensor([[4.0, 2.0, 0.6, -0.4], [2.0, 4.0, 0.1, 0.0]])
    limit_views(params, budget=4)
    assert measure_canvas_area(params, (4000, 4000)) == pytest.approx(4, rel=1e-3)
    assert all(measure_canvas_area(params, size) < 4 for size in [(375, 1242), (1920, 1080)])
    torch.testing.assert_close(params[:, :2] / params[0, 1], torch.tensor([[2.0, 1], [1, 2]]))
    torch.testing.assert_close(params[:, 2:], torch.tensor([[0.3, -0.2], [0.1, 0]]))


def test_perspective_gets_no_gradient_from_the_canvas_area():
    params = torch.tensor([[1.5, 0.8, 0.1, -0.2]], requires_grad=True)
    for _ in range(300):
        pair, step = perturb_homographies(params)
        errors = [-math.log(measure_canvas_area(copy, (4000, 4000))) for copy in pair]
        (build_view_loss(errors, step) / 300).backward()
    expected = torch.tensor([[-1 / 1.5, -1 / 0.8, 0, 0]])
    torch.testing.assert_close(params.grad, expected, atol=0.45, rtol=0)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(init='search'), 'needs homography_neck.base_size'),
        (dict(init='search', base_size=640), 'two positive integers'),
        (dict(init='search', base_size=(64, 64), budget=0), 'budget must be'),
        (dict(base_size=(64, 64)), "set init to 'search'"),
        (dict(init=[[1, 1, 0.4, 0.4]], base_size=(64, 64)), 'at most 0.5'),
    ],
)
def test_invalid_settings_raise(options, message):
    with pytest.raises(GeoShiftError, match=message):
        HomographyNeck(LEVELS, **options)
