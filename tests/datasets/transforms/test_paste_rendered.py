import cv2
import numpy as np
import pytest
import torch
from mmdet.structures.bbox import HorizontalBoxes

from mmgeoshift.datasets import PasteRendered
from mmgeoshift.datasets.io.coco import build_coco_dataset
from mmgeoshift.structures.annotated_image import AnnotatedImage
from mmgeoshift.utils.fileio import write_json

REAL_BOXES = np.float32([[60, 40, 140, 100]])


def build_transform(directory, sizes, crowd=(), count=3, prob=1):
    """Build PasteRendered on one black image with a red box of 64 x 36."""
    image = np.zeros((200, 600, 3), np.uint8)
    image[80:116, 100:164, 2] = 255
    cv2.imwrite(str(directory / 'one.png'), image)
    ignored = torch.tensor(crowd).reshape(-1, 4)
    sample = AnnotatedImage(
        *('one.png', (200, 600), torch.tensor([[100.0, 80, 164, 116]]), torch.tensor([1])),
        *(ignored, torch.zeros(len(ignored), dtype=torch.long)),
    )
    write_json(directory / 'pool.json', build_coco_dataset([sample], ['van', 'car']))
    return PasteRendered(str(directory / 'pool.json'), ['van', 'car'], sizes, count, prob)


def make_results(seed, size=(160, 320), dtype=np.uint8):
    np.random.seed(seed)
    grey = np.random.randint(60, 140, (*size, 1))
    return dict(
        img=grey.repeat(3, 2).astype(dtype),
        gt_bboxes=HorizontalBoxes(REAL_BOXES),
        gt_bboxes_labels=np.int64([0]),
        gt_ignore_flags=np.array([False]),
    )


@pytest.mark.parametrize('dtype', [np.uint8, np.float32])
@pytest.mark.parametrize(('real_size', 'side'), [(16, 16), (30, 30), (1000, 72)])
def test_boxes_fit_objects_and_match_real_sizes(tmp_path, dtype, real_size, side):
    transform, sides = build_transform(tmp_path, [real_size]), []
    for seed in range(12):
        data = make_results(seed, (120, 480), dtype)
        original, before = data['img'], data['img'].copy()
        result = transform(data)
        image, boxes = result['img'], result['gt_bboxes'].numpy()
        assert np.array_equal(original, before)
        assert (image.shape, image.dtype) == (original.shape, dtype)
        assert result['gt_bboxes_labels'].tolist() == [1] * len(boxes)
        for box in boxes:
            width, height = box[2:] - box[:2]
            if width / height != pytest.approx(64 / 36, rel=0.06):
                continue  # Truncated by its window.
            sides.append(np.sqrt(width * height))
            left, top, right, bottom = box.round().astype(int)
            region = image[max(top - 3, 0) : bottom + 3, max(left - 3, 0) : right + 3].astype(float)
            redness = region[..., 2] - region[..., 0]
            red = redness > (redness.max() + redness.min()) / 2
            assert red.sum() == pytest.approx(width * height, rel=0.2)
    # A scene always fills its cell, so the zoom is at least 0.6 here.
    assert sum(size == pytest.approx(side, rel=0.28) for size in sides) >= 12
    assert max(sides) <= 1.28 * max(side, 0.6 * 48)


@pytest.mark.parametrize(
    ('size', 'scene_count'), [((90, 200), 2), ((200, 900), 6), ((900, 3000), 16)]
)
def test_scene_count_grows_with_image_size_and_replaces_all_pixels(tmp_path, size, scene_count):
    result = build_transform(tmp_path, [20], count=0)(make_results(0, size))
    assert len(result['gt_bboxes']) == scene_count
    # The real image is noise, and the rendering is flat outside its box.
    assert (np.diff(result['img'][..., 0].astype(int)) != 0).mean() < 0.02


def test_untransformed_fraction_matches_prob(tmp_path):
    transform, unchanged_count = build_transform(tmp_path, [30], prob=0.75), 0
    for seed in range(100):
        before = make_results(seed)['img']
        result = transform(make_results(seed))
        if np.array_equal(result['gt_bboxes'].numpy(), REAL_BOXES):
            assert np.array_equal(result['img'], before)
            unchanged_count += 1
    assert unchanged_count == pytest.approx(25, abs=10)


def test_rendered_crowd_stays_ignored(tmp_path):
    result = build_transform(tmp_path, [30], crowd=[110.0, 90, 150, 110])(make_results(0))
    assert result['gt_ignore_flags'].any()
    assert np.array_equal(result['gt_ignore_flags'], result['gt_bboxes_labels'] == 0)


@pytest.mark.parametrize('size', [(1, 1), (3, 500), (20, 20)])
def test_tiny_image_keeps_shape_and_contains_its_boxes(tmp_path, size):
    result = build_transform(tmp_path, [40])(make_results(0, size))
    boxes = result['gt_bboxes'].numpy().reshape(-1, 2)
    assert result['img'].shape[:2] == size
    assert ((boxes >= 0) & (boxes <= size[::-1])).all()
