import math

import numpy as np
import pytest

from mmgeoshift.adaptation.teacher import split_into_tiles
from mmgeoshift.structures.view import View
from tests.helpers.adaptation import (
    assert_same_boxes,
    build_teacher,
    draw_boxes,
    load_square_detector,
    make_square,
)


@pytest.fixture
def detector(tmp_path):
    return load_square_detector(tmp_path)


@pytest.mark.parametrize('flip', [False, True])
def test_boxes_are_in_base_pixels_of_unmirrored_frame(flip, detector):
    image = draw_boxes([make_square(60, 100, 40), make_square(500, 100, 40)], size=(512, 640))
    views = [View.from_zoom(2), View.from_zoom(2, (0, 0, 0.4, 0.5))]
    full, left = build_teacher(detector).predict_views(image, views, flip)
    assert_same_boxes(full.bboxes, [make_square(30, 50, 20), make_square(250, 50, 20)], 0.01)
    assert_same_boxes(left.bboxes, [make_square(30, 50, 20)], 0.01)
    assert left.scores.tolist() == pytest.approx([0.99])


def test_network_receives_mirrored_pixels(detector):
    teacher, inputs = build_teacher(detector), []
    teacher.model.backbone.register_forward_pre_hook(lambda _, args: inputs.append(args[0][0, 2]))
    teacher.predict_views(draw_boxes([make_square(0, 0, 40)]), [View()], flip=True)
    assert inputs[0].nonzero()[:, 1].unique().tolist() == list(range(280, 320))


def test_label_map_renames_drops_and_merges_classes(detector):
    shared, green = make_square(10, 10, 40), make_square(100, 100, 40)
    image = draw_boxes([shared], [shared, green])
    [renamed] = build_teacher(detector, {0: 1}).predict_views(image, [View()])
    assert (renamed.bboxes.tolist(), renamed.labels.tolist()) == ([shared], [1])
    [merged] = build_teacher(detector, {0: 0, 1: 0}).predict_views(image, [View()])
    assert_same_boxes(merged.bboxes, [shared, green])


@pytest.mark.parametrize('window', [(0.0, 0.0, 1.0, 1.0), (0.1, 0.4, 0.9, 1.0)])
def test_tiles_cover_window_within_pixel_limit(window):
    size, view = (750, 1333), View.from_zoom(2.8, window)
    coverage, expected = np.zeros(size, int), np.zeros(size, bool)
    for tile in split_into_tiles(view, size):
        assert tile.zoom == view.zoom
        assert math.prod(tile.get_canvas_size(size)) <= 1333 * 800
        left, top, right, bottom = tile.get_crop_box(size)
        coverage[top:bottom, left:right] += 1
    left, top, right, bottom = view.get_crop_box(size)
    expected[top:bottom, left:right] = True
    np.testing.assert_array_equal(coverage > 0, expected)
    assert coverage.max() > 1


def test_frame_above_pixel_limit_is_not_tiled_at_zoom_1():
    assert split_into_tiles(View(), (1024, 2048)) == [View()]


@pytest.mark.parametrize('flipped_count', [0, 1])
def test_objects_on_tile_edges_are_detected_once(flipped_count, detector):
    # At zoom 4 the frame has two tiles, from x = 0 to 192 and from 128 to 320.
    boxes = [make_square(x, 20 * row, 10) for row, x in enumerate((5, 123, 155, 187, 305))]
    teacher, views = build_teacher(detector), [View.from_zoom(4)]
    fused = teacher.predict_fused(draw_boxes(boxes), views, views * flipped_count, 40)
    assert sum(shape[0] for shape in teacher.model.input_shapes) == 2 + 2 * flipped_count
    assert_same_boxes(fused.bboxes, boxes, 0.3)
    assert fused.scores.min() > 0.95
