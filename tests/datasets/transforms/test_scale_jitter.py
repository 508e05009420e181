import pytest
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.structures import InstanceData
from torchvision.ops import masks_to_boxes

from mmgeoshift.datasets.transforms.scale_jitter import jitter_scale


def build_batch(box_type=torch.tensor):
    """32 images of 120 x 200, with a white square of side 20 as their object."""
    image = torch.zeros(3, 120, 200, dtype=torch.uint8)
    image[:, 50:70, 90:110] = 255
    objects = InstanceData(bboxes=box_type([[90.0, 50, 110, 70]]), labels=torch.tensor([2]))
    return dict(inputs=[image] * 32, data_samples=[DetDataSample(gt_instances=objects)] * 32)


@pytest.mark.parametrize('box_type', [torch.tensor, HorizontalBoxes])
@pytest.mark.parametrize(('zoom', 'shape'), [(0.5, (60, 100)), (2, (120, 200))])
def test_boxes_follow_the_pixels(zoom, shape, box_type):
    torch.manual_seed(0)
    batch, whole_count = jitter_scale(build_batch(box_type), (zoom, zoom)), 0
    for image, sample in zip(batch['inputs'], batch['data_samples'], strict=True):
        assert image.shape[1:] == sample.img_shape == shape
        if len(objects := sample.gt_instances):
            expected = masks_to_boxes(image[:1] > 127) + torch.tensor([0, 0, 1, 1])
            torch.testing.assert_close(objects.bboxes, expected, atol=0.5, rtol=0)
            assert objects.labels.tolist() == [2]
            whole_count += bool((expected[0, 2:] - expected[0, :2] == 20 * zoom).all())
    assert whole_count >= 16


def test_zooms_depend_on_the_torch_seed():
    def get_widths(seed):
        torch.manual_seed(seed)
        return [image.size(2) for image in jitter_scale(build_batch(), (0.5, 1))['inputs']]

    assert get_widths(0) == get_widths(0) != get_widths(1)
    assert len(set(get_widths(0))) > 4


def test_ignore_regions_are_erased():
    batch = build_batch()
    sample = batch['data_samples'][0]
    sample.ignored_instances, sample.gt_instances = sample.gt_instances, sample.gt_instances[:0]
    assert jitter_scale(batch, (1, 1))['inputs'][0].max() < 10
