"""Ignore regions in the shipped configs' real assigners and heads."""

import pytest
import torch
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures.bbox import bbox_overlaps
from mmengine.config import Config
from mmengine.structures import InstanceData

from tests.helpers.processes import ROOT

pytestmark = pytest.mark.usefixtures('skip_runner_setup')

SIZE, REGION = 256, [0.0, 0, 128, 256]
OBJECTS = dict(none=[], outside=[[170.0, 90, 220, 150]], inside=[[30.0, 90, 80, 150]])
# Every other trainable config inherits its model from one of these.
ROOT_CONFIGS = [
    'configs/faster_rcnn/faster-rcnn_r50_c4_geoshift.py',
    'configs/faster_rcnn/faster-rcnn_r50_fpn_source.py',
    'configs/fcos/fcos_r50_fpn_source.py',
    'configs/retinanet/retinanet_r50_fpn_aggregator.py',
    'configs/rtmdet/rtmdet_tiny_source.py',
    'configs/small/fov_source.py',
    'configs/small/fov_fcos.py',
    'configs/small/fov_retinanet.py',
    'projects/GeoShift/configs/city2kitti_source.py',
    'projects/PTL/configs/visdrone_20shot.py',
]


def make_instances(boxes):
    labels = torch.zeros(len(boxes), dtype=torch.long)
    return InstanceData(bboxes=torch.tensor(boxes).view(-1, 4), labels=labels)


def build_dense_head(model):
    if 'rpn_head' in model:
        return MODELS.build(dict(model.rpn_head, train_cfg=model.train_cfg.rpn))
    return MODELS.build(dict(model.bbox_head, train_cfg=model.get('train_cfg')))


def compute_score_gradients(head, objects, regions):
    """Return the loss gradient of each prior's first score, for the second image of a batch."""
    torch.manual_seed(0)
    strides = head.prior_generator.strides
    sizes = [(SIZE // stride[1], SIZE // stride[0]) for stride in strides]
    with torch.no_grad():
        outputs = head([torch.randn(2, head.in_channels, *size) for size in sizes])
    scores = [level.requires_grad_() for level in outputs[0]]
    metas = [dict(img_shape=(SIZE, SIZE), pad_shape=(SIZE, SIZE))] * 2
    ground_truth = [make_instances(OBJECTS['outside']), make_instances(objects)]
    losses = head.loss_by_feat(*outputs, ground_truth, metas, [None, make_instances(regions)])
    [loss] = [value for name, value in losses.items() if name.endswith('cls')]
    gradients = torch.autograd.grad(sum(loss) if isinstance(loss, list) else loss, scores)
    rows = [level[1].permute(1, 2, 0).reshape(-1, head.cls_out_channels) for level in gradients]
    return torch.cat(rows)[:, 0], torch.cat(head.prior_generator.grid_priors(sizes, device='cpu'))


def find_covered_priors(priors):
    if priors.size(1) == 2:
        return (priors[:, 0] <= REGION[2]) & (priors[:, 1] <= REGION[3])
    return bbox_overlaps(priors, torch.tensor([REGION]), mode='iof')[:, 0] > 0.5


@pytest.mark.parametrize('path', ROOT_CONFIGS)
def test_region_removes_only_background_loss(path):
    model = Config.fromfile(ROOT / path).model
    if 'rpn_head' in model:
        model.rpn_head.update(in_channels=32, feat_channels=32, num_classes=1)
        model.train_cfg.rpn.sampler.num = 10**6  # Sample every anchor.
        assigner = TASK_UTILS.build(model.train_cfg.rcnn.assigner)
        proposals = InstanceData(priors=torch.tensor([[10.0, 10, 60, 60], [150, 10, 200, 60]]))
        result = assigner.assign(proposals, make_instances([]), make_instances([REGION]))
        assert result.gt_inds.tolist() == [-1, 0]
    else:
        model.bbox_head.update(in_channels=32, feat_channels=32, num_classes=2)
    head = build_dense_head(model)
    for name, objects in OBJECTS.items():
        baseline, priors = compute_score_gradients(head, objects, [])
        actual, covered = (
            compute_score_gradients(head, objects, [REGION])[0],
            find_covered_priors(priors),
        )
        # A background loss lowers a score, so its gradient is positive.
        assert (baseline[covered] > 0).sum() > 100
        assert torch.equal(actual[~covered].sign(), baseline[~covered].sign())
        assert torch.equal(actual < 0, baseline < 0)
        if name == 'inside':  # RTMDet's soft labels also lower the scores of some positives.
            assert 0 < actual[covered].count_nonzero() < 100
        else:
            assert not actual[covered].any()


def test_object_inside_region_does_not_match_unrelated_anchors():
    options = dict(pos_iou_thr=0.5, neg_iou_thr=0.4, min_pos_iou=0, ignore_iof_thr=0.5)
    assigner = TASK_UTILS.build(dict(type='MaxIoUAssigner', **options))
    anchors = InstanceData(priors=torch.tensor([*OBJECTS['inside'], *OBJECTS['outside']]))
    result = assigner.assign(anchors, make_instances(OBJECTS['inside']), make_instances([REGION]))
    assert result.gt_inds.tolist() == [1, 0]


@pytest.mark.parametrize('path', [ROOT_CONFIGS[2], ROOT_CONFIGS[4]])
def test_heads_are_unchanged_without_ignore_regions_key(path):
    model = Config.fromfile(ROOT / path).model
    del model.train_cfg.ignore_regions
    model.bbox_head.update(in_channels=32, feat_channels=32, num_classes=2)
    head = build_dense_head(model)
    gradients = [compute_score_gradients(head, [], regions)[0] for regions in ([], [REGION])]
    assert torch.equal(*gradients)
