from types import SimpleNamespace

import pytest
import torch

from mmgeoshift.adaptation.view_search import ViewSearch
from mmgeoshift.structures.view import FULL_WINDOW, View
from tests.helpers.adaptation import (
    BASE_SIZE,
    NO_PROGRESS,
    make_ground_truth,
    make_square,
    simulate_detections,
)
from tests.helpers.instances import make_instances


class SimulatedTeacher:
    """Its images are lists of boxes. In a cropped view it shifts them by ``crop_error`` sides."""

    model = SimpleNamespace(min_pixels=0)

    def __init__(self, crop_error=0.0):
        self.crop_error = crop_error

    def get_size(self, image):
        return BASE_SIZE

    def predict_views(self, image, views):
        results = []
        for view in views:
            found = make_instances(*simulate_detections(image, view.zoom))
            boxes, window = found.bboxes, torch.tensor(view.get_crop_box(BASE_SIZE))
            inside = (boxes[:, :2] >= window[:2]).all(1) & (boxes[:, 2:] <= window[2:]).all(1)
            if view.window != FULL_WINDOW:
                boxes[:, ::2] += self.crop_error * (boxes[:, 2:3] - boxes[:, :1])
            results.append(found[inside])
        return results


def make_row(side, y=100):
    return [make_square(x, y, side) for x in (20, 180)]


def search_views(boxes, crop_error=0.0, frame_count=6, **options):
    return ViewSearch(
        SimulatedTeacher(crop_error), [boxes] * frame_count, NO_PROGRESS, '', **options
    )


def count_padded_pixels(views):
    canvases = torch.tensor([view.get_canvas_size(BASE_SIZE) for view in views])
    return float((32 * (canvases / 32).ceil()).prod(1).sum() / (256 * 320))


@pytest.mark.parametrize('budget', [1, 2.5, 4])
def test_candidates_fit_budget_and_include_zoom_1(budget):
    candidates = search_views(make_row(16)).rank_candidates(budget)
    assert [View()] in [candidate.views for candidate in candidates]
    for candidate in candidates:
        assert candidate.pixels == pytest.approx(count_padded_pixels(candidate.views))
        assert candidate.pixels <= budget


def test_larger_objects_select_resize_below_base_cost():
    best = search_views(make_row(100)).rank_candidates(4)[0]
    assert best.agreement == pytest.approx(100)
    assert best.pixels < 1


def test_footage_without_shift_selects_zoom_1():
    assert search_views(make_row(40)).rank_candidates(4)[0].views == [View()]


def test_crop_wins_if_no_sufficient_resize_fits_budget():
    best, *others = search_views(make_row(11)).rank_candidates(3)
    assert any(view.window != FULL_WINDOW for view in best.views)
    assert best.agreement > max(candidate.agreement for candidate in others) + 20


def test_views_with_poor_localisation_lose_to_resize():
    # A shift of 0.2 sides gives an IoU of 2/3, which AP50 alone would accept.
    accurate, inaccurate = (search_views(make_row(14), e).rank_candidates(4) for e in (0, 0.2))
    assert [c.agreement for c in accurate if len(c.views) > 1] == pytest.approx([100])
    assert max(c.agreement for c in inaccurate if len(c.views) > 1) < 80
    assert [view.window for view in inaccurate[0].views] == [FULL_WINDOW]


def test_views_cover_sizes_that_vary_across_frame():
    boxes = [box for side, y in ((22, 10), (34, 50), (56, 150)) for box in make_row(side, y)]
    search = search_views(boxes)
    detections = search.teacher.predict_views(boxes, search.rank_candidates(4)[0].views)
    found = {
        tuple(box) for frame in detections for box in frame.bboxes[frame.scores > 0.3].tolist()
    }
    assert found == set(map(tuple, boxes))


def test_with_crops_false_leaves_only_resizes():
    candidates = search_views(make_row(14)).rank_candidates(4, with_crops=False)
    assert {len(candidate.views) for candidate in candidates} == {1}
    assert candidates[0].views[0].zoom > 1


def test_too_few_objects_leave_only_zoom_1():
    candidates = search_views(make_row(16), frame_count=3).rank_candidates(4)
    assert [candidate.views for candidate in candidates] == [[View()]]


def test_ground_truth_selects_zoom_of_labelled_objects():
    labelled, distractors = make_row(12, y=10), make_row(60)
    assert search_views(labelled + distractors).estimate.zoom < 1
    search = search_views(labelled + distractors, ground_truth=[make_ground_truth(labelled)] * 6)
    assert search.estimate.zoom >= 2
    assert search.rank_candidates(9)[0].agreement == pytest.approx(100)


def test_best_resize_detects_objects_confidently():
    # They score 0.12 at zoom 1.41, which AP over all boxes would accept, and 0.58 at zoom 2.
    best = search_views(make_row(14)).rank_candidates(4, with_crops=False)[0]
    assert best.views[0].zoom == pytest.approx(2)


def test_max_zoom_limits_the_estimate_and_the_resizes():
    boxes = make_row(20)
    assert search_views(boxes).estimate.zoom == pytest.approx(2, rel=0.1)
    assert search_views(boxes, max_zoom=1.5).estimate.zoom == pytest.approx(2**0.5)
    search = search_views(boxes, max_zoom=1, ground_truth=[make_ground_truth(boxes)] * 6)
    assert max(c.views[0].zoom for c in search.rank_candidates(32, with_crops=False)) == 1


@pytest.mark.parametrize(('side', 'is_shrunk'), [(52, False), (100, True)])
def test_shrink_cost_keeps_zoom_1_unless_the_gain_exceeds_it(side, is_shrunk):
    # Only a zoom below 1 detects the last box confidently.
    boxes = [make_square(110 * index, 0, side) for index in range(12)] + [make_square(0, 170, 70)]
    options = dict(ground_truth=[make_ground_truth(boxes)] * 6)
    free, costly = (
        search_views(boxes, shrink_cost=cost, **options).rank_candidates(1, with_crops=False)[0]
        for cost in (0, 15)
    )
    assert free.views[0].zoom < 1
    assert (costly.views[0].zoom < 1) == is_shrunk
