"""The fallback ops, called through mmcv, against independent references."""

from itertools import product

import mmcv._ext
import pytest
import torch
import torch.nn.functional as F
from mmcv import ops
from mmcv.ops import multi_scale_deform_attn as attention
from mmcv.utils import collect_env
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss
from mmdet.structures.bbox import bbox_overlaps

pytestmark = pytest.mark.skipif(not hasattr(mmcv._ext, 'IS_FALLBACK'), reason='mmcv is compiled')


def assert_same_values_and_gradients(implementation, reference, inputs):
    results = []
    for function in (implementation, reference):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        output = function(*leaves)
        results.append((output, torch.autograd.grad(output.square().sum(), leaves)))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize('offset', [0, 1])
def test_nms(offset):
    corners, scores = torch.rand(60, 2) * 20, torch.rand(60)
    boxes = torch.cat([corners, corners + 2 + torch.rand(60, 2) * 8], 1)
    expanded = boxes + torch.tensor([0, 0, offset, offset])
    overlaps, kept = bbox_overlaps(expanded, expanded), []
    for index in scores.argsort(descending=True).tolist():
        if all(overlaps[index, other] <= 0.3 for other in kept):
            kept.append(index)
    assert ops.nms(boxes, scores, 0.3, offset)[1].tolist() == kept


def test_roi_align_of_full_map_matches_average_pooling():
    rois = torch.tensor([[1.0, 0, 0, 32, 16]])
    assert_same_values_and_gradients(
        lambda x: ops.RoIAlign((2, 4), spatial_scale=0.25)(x, rois),
        lambda x: F.avg_pool2d(x[1:], 2),
        [torch.randn(2, 3, 4, 8)],
    )


def test_focal_loss():
    labels = torch.tensor([0, 3, 2, 3, 1])
    targets = F.one_hot(labels)[:, :3]
    assert_same_values_and_gradients(
        lambda x: ops.sigmoid_focal_loss(x, labels, 2.0, 0.25, None, 'none'),
        lambda x: py_sigmoid_focal_loss(x, targets, reduction='none'),
        [torch.randn(5, 3)],
    )


def test_deformable_convolutions():
    x, weight, bias = torch.randn(2, 4, 9, 10), torch.randn(6, 2, 3, 3), torch.randn(6)
    conv_args = ((2, 1), (1, 2), (1, 2), 2)
    zero_offset, ones = torch.zeros(2, 18, 5, 10), torch.ones(2, 9, 5, 10)
    assert_same_values_and_gradients(
        lambda x, w: ops.deform_conv2d(x, zero_offset, w, *conv_args),
        lambda x, w: F.conv2d(x, w, None, *conv_args),
        [x, weight],
    )
    assert_same_values_and_gradients(
        lambda x, w, b: ops.modulated_deform_conv2d(x, zero_offset, ones / 2, w, b, *conv_args),
        lambda x, w, b: F.conv2d(x / 2, w, b, *conv_args),
        [x, weight, bias],
    )
    x, weight, bias = x.double(), weight.double(), bias.double()
    offset, mask = (
        torch.rand_like(zero_offset).double().requires_grad_(),
        ones.double().requires_grad_(),
    )
    assert torch.autograd.gradcheck(
        lambda o, m: (
            ops.deform_conv2d(x, o, weight, *conv_args),
            ops.modulated_deform_conv2d(x, o, m, weight, bias, *conv_args),
        ),
        (offset, mask),
        fast_mode=True,
    )


def compute_reference_attention(value, shapes, points, weights):
    """Eq. 3 of Deformable DETR, with explicit bilinear interpolation and zero padding."""
    levels = value.split([height * width for height, width in shapes], 1)
    output = value.new_zeros(*weights.shape[:3], value.size(-1))
    for index in product(*map(range, weights.shape)):
        image, query, head, level, _ = index
        height, width = shapes[level]
        x, y = points[index] * torch.tensor([width, height]) - 0.5
        for row, column in product(range(height), range(width)):
            bilinear_weight = (1 - abs(x - column)).relu() * (1 - abs(y - row)).relu()
            features = levels[level][image, row * width + column, head]
            output[image, query, head] += weights[index] * bilinear_weight * features
    return output.flatten(2)


def test_deformable_attention():
    shapes, starts = torch.tensor([[4, 5], [2, 3]]), torch.tensor([0, 20])
    points = 1.4 * torch.rand(2, 3, 2, 2, 2, 2) - 0.2  # Some lie outside the feature maps.
    function = attention.MultiScaleDeformableAttnFunction
    assert_same_values_and_gradients(
        lambda v, p, w: function.apply(v, shapes, starts, p, w, 64),
        lambda v, p, w: compute_reference_attention(v, shapes.tolist(), p, w),
        [torch.randn(2, 26, 2, 4), points, torch.rand(2, 3, 2, 2, 2)],
    )


def test_missing_op_error_names_op_and_fix():
    with pytest.raises(NotImplementedError, match=r'softnms needs compiled mmcv.*install\.md'):
        ops.soft_nms(torch.tensor([[0.0, 0, 1, 1]]), torch.ones(1))


def test_collect_env_reports_no_compiler():
    env = collect_env()
    assert env['MMCV Compiler'] == env['MMCV CUDA Compiler'] == 'n/a'
