from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from mmgeoshift.datasets.crops import FEW_SHOT_AUGMENTATION, CropDataset, CropSource
from mmgeoshift.geometry.boxes import compute_box_sizes
from mmgeoshift.structures.annotated_image import AnnotatedImage

BOX = [40, 50, 70, 70]


@pytest.fixture
def skip_distortion(monkeypatch):
    """Erased squares and noise would hide the edges of the objects."""
    monkeypatch.setattr('mmgeoshift.datasets.crops._distort', lambda image, *_, **__: image)


def make_sample(rows=([*BOX, 2, 0],), size=(200, 300), **fields):
    """Draw each row in white, with a red marker in its top left corner."""
    image = np.zeros((*size, 3), np.uint8)
    for left, top, right, bottom, *_ in rows:
        image[top:bottom, left:right] = 255
        image[top : top + 8, left : left + 8, :2] = 0
    return replace(AnnotatedImage.from_rows('', size, rows), image=image, **fields)


def build_crops(*samples, zoom=1, flip=True, seed=0, length=40):
    sources = [
        CropSource([sample], [zoom], augmentation=FEW_SHOT_AUGMENTATION) for sample in samples
    ]
    dataset = CropDataset(sources, lambda _: (0.5, 0.5), (128, 192), length, flip, seed)
    return [
        (c['inputs'], c['data_samples'].gt_instances)
        for c in map(dataset.__getitem__, range(length))
    ]


def find_objects(image):
    """Return the xyxy boxes of the connected bright regions."""
    mask = (image[2] > 127).numpy().astype(np.uint8)
    boxes = torch.from_numpy(cv2.connectedComponentsWithStats(mask)[2][1:, :4]).float()
    return torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)


@pytest.mark.usefixtures('skip_distortion')
@pytest.mark.parametrize('flip', [False, True])
def test_boxes_follow_pixels_through_paste_and_flip(flip):
    errors, is_mirrored, box_counts = [], set(), []
    for image, instances in build_crops(make_sample(), zoom=2, flip=flip):
        assert image.size(1) <= 128 and image.size(2) <= 192
        assert set(instances.labels.tolist()) <= {2}
        objects = find_objects(image)
        assert len(objects) <= len(instances)
        errors += [float((objects - box).abs().amax(1).min()) for box in instances.bboxes]
        box_counts.append(len(instances))
        for left, top, right, _ in instances.bboxes.round().int().tolist():
            if (row := (image[2] - image[0])[top + 2, left:right] > 200).any():
                is_mirrored.add(bool(row[-3:].any() and not row[:3].any()))
    # A pasted patch may cover up to a quarter of an earlier box.
    assert np.quantile(errors, 0.8) <= 1
    assert max(box_counts) >= 3
    assert is_mirrored == {False, flip}


@pytest.mark.usefixtures('skip_distortion')
def test_ignore_regions_are_erased():
    sample = replace(make_sample([[*BOX, 0, 1]]), ignored=torch.tensor([[37.0, 47, 73, 73]]))
    crops = build_crops(sample, length=10)
    assert not any(len(find_objects(image)) or len(instances) for image, instances in crops)


@pytest.mark.parametrize('zoom', [1, 2])
def test_box_size_follows_test_scale_and_zoom(zoom):
    boxes = torch.cat([instances.bboxes for _, instances in build_crops(make_sample(), zoom=zoom)])
    expected = 0.5 * zoom * (30 * 20) ** 0.5
    assert float(compute_box_sizes(boxes).median()) == pytest.approx(expected, rel=0.15)


def test_crops_depend_only_on_seed_and_index():
    sample = make_sample()
    first, second, other = (build_crops(sample, seed=seed, length=4) for seed in (0, 0, 1))
    for (image, instances), (repeated_image, repeated) in zip(first, second, strict=True):
        assert torch.equal(image, repeated_image)
        assert torch.equal(instances.bboxes, repeated.bboxes)
    assert not torch.equal(first[0][0], other[0][0])
    assert not torch.equal(first[0][0], first[1][0])
    np.testing.assert_array_equal(sample.image, make_sample().image)
    assert sample.boxes.tolist() == [BOX]


def test_sources_alternate_and_only_confident_boxes_are_pasted():
    crops = build_crops(make_sample(), make_sample(scores=torch.tensor([0.25])))
    labelled, uncertain = ([instances.scores for _, instances in crops[i::2]] for i in (0, 1))
    assert set(torch.cat(labelled).tolist()) == {1}
    assert set(torch.cat(uncertain).tolist()) == {0.25}
    assert max(map(len, labelled)) > max(map(len, uncertain)) == 1


@pytest.mark.usefixtures('skip_distortion')
def test_hard_negatives_are_oversampled():
    drawn = make_sample([[60, 1900, 100, 1940, 0, 0]], size=(2000, 2000))
    unmarked = replace(drawn, boxes=drawn.boxes[:0], labels=drawn.labels[:0])
    crops = build_crops(unmarked, replace(unmarked, hard_negatives=drawn.boxes), zoom=2, length=100)
    has_negative = [bool(image.max() > 100) for image, _ in crops]
    assert sum(has_negative[::2]) <= 1 < 5 <= sum(has_negative[1::2])


@pytest.mark.parametrize(
    ('dtype', 'channel_shape', 'offset'),
    [(np.uint8, (), 0), (np.uint16, (), 8000), (np.uint16, (3,), 8000), (np.float32, (4,), -500)],
)
def test_channel_count_and_value_range_are_preserved(dtype, channel_shape, offset):
    values = np.random.default_rng(0).integers(256, size=(200, 300, *channel_shape))
    for image, _ in build_crops(
        replace(make_sample(), image=(values + offset).astype(dtype)), length=4
    ):
        assert (image.dtype, len(image)) == (torch.float32, (*channel_shape, 1)[0])
        assert float(image.mean()) == pytest.approx(offset + 128, abs=40)
        assert dtype != np.uint8 or 0 <= image.min() <= image.max() <= 255
