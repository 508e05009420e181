from mmgeoshift.adaptation.static_false_positives import find_static_boxes, remove_static_boxes
from tests.helpers.instances import make_instances

POST, OTHER = [10, 10, 20, 40], [40, 10, 50, 40]


def make_frames(*static, num_moving=1):
    """Return 40 frames with confident moving boxes of class 0, and the ``static`` boxes."""
    return [
        make_instances(
            *(
                [15 * i, 50 * n, 15 * i + 10, 50 * n + 30, 0.97, 0]
                for n in range(1, num_moving + 1)
            ),
            *static,
        )
        for i in range(40)
    ]


def test_low_scoring_static_box_is_removed():
    detections = make_frames([*POST, 0.7, 0])
    static = find_static_boxes(detections)
    assert static.bboxes.tolist() == [POST]
    detections[0] = make_instances([*POST, 0.999, 0])  # An object in front of the post.
    remaining = remove_static_boxes(detections, static)
    assert [frame.bboxes[:, 1].tolist() for frame in remaining] == [[10]] + [[50]] * 39


def test_class_with_high_scoring_static_box_is_skipped():
    assert not len(find_static_boxes(make_frames([*POST, 0.7, 0], [*OTHER, 0.98, 0])))


def test_class_without_moving_boxes_is_skipped():
    assert not len(find_static_boxes(make_frames([*POST, 0.7, 0], num_moving=0)))
    assert find_static_boxes(make_frames([*POST, 0.7, 0], [*OTHER, 0.7, 1])).labels.tolist() == [0]


def test_absent_or_very_low_scoring_static_boxes_give_empty_result():
    assert not len(find_static_boxes(make_frames()))
    assert not len(find_static_boxes(make_frames([*POST, 0.15, 0])))
    assert not len(find_static_boxes([make_instances()] * 5))
