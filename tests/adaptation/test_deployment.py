from types import SimpleNamespace

import pytest

from mmgeoshift.adaptation.deployment import _build_view_filter
from mmgeoshift.adaptation.teacher import Teacher
from mmgeoshift.structures.view import View
from tests.helpers.adaptation import make_ground_truth, make_square


@pytest.mark.parametrize(
    ('mirrored_count', 'resized_count', 'expected'),
    [(10, 9, True), (10, 5, False), (5, 4, True), (5, 2, False)],
)
def test_resize_may_lose_the_boxes_that_mirroring_loses(
    mirrored_count, resized_count, expected, monkeypatch
):
    def predict_views(image, views, flip):
        count = mirrored_count if flip else 10 if views == [View()] else resized_count
        return [make_ground_truth([make_square(30 * index, 0, 20) for index in range(count)])]

    teacher = SimpleNamespace(predict_views=predict_views)
    monkeypatch.setattr(Teacher, 'from_labels', lambda *_: teacher)
    job = SimpleNamespace(adapts_all_classes=False, other_labels={0}, allows_flip=True)
    assert _build_view_filter(job, None, [None] * 2)(View.from_zoom(2)) == expected
