"""``MeanTeacher`` on batches that a teacher has already labelled."""

import copy

import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.dataset import pseudo_collate
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from mmgeoshift import GeoShiftError
from mmgeoshift.engine import MeanTeacher
from mmgeoshift.engine.runner.embedded_runner import train_in_place
from tests.helpers.adaptation import load_square_detector
from tests.helpers.instances import make_instances

pytestmark = pytest.mark.usefixtures('skip_runner_setup')

SCORES, BOX_COUNT = (0.1, 0.35, 0.65, 0.9), 1000


class RecordIterationsHook(Hook):
    def __init__(self):
        self.batches, self.weights = [], []

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.batches.append(data_batch)
        self.weights.append(runner.model.backbone.weight.detach().clone())


def train_offline(directory, **options):
    """Train for two iterations, on boxes whose label is the index of their score in SCORES."""
    model, recorder = load_square_detector(directory).model, RecordIterationsHook()
    recorder.weights.append(model.backbone.weight.detach().clone())
    rows = [[0, 0, 8, 8, score, label] for label, score in enumerate(SCORES)] * BOX_COUNT
    sample = DetDataSample(gt_instances=make_instances(*rows))
    item = dict(inputs=torch.full((3, 32, 32), 100.0), data_samples=sample)
    hook = MeanTeacher(pseudo_labels='offline', color_jitter={}, **options)
    loader = DataLoader([copy.deepcopy(item) for _ in range(2)], collate_fn=pseudo_collate)
    optim_wrapper = dict(optimizer=dict(type='AdamW', lr=0.01))
    train_in_place(
        *(model, directory / 'w', 2, 0, [hook, recorder]),
        train_dataloader=loader,
        optim_wrapper=optim_wrapper,
    )
    return hook, recorder


@pytest.mark.parametrize(
    ('score_thr', 'expected'), [(0.5, [0, 0, 1, 1]), ((0.2, 0.8), [0, 0.25, 0.75, 1])]
)
def test_box_is_kept_with_probability_that_score_exceeds_threshold(score_thr, expected, tmp_path):
    _, recorder = train_offline(tmp_path, score_thr=score_thr)
    labels = [batch['data_samples'][0].gt_instances.labels for batch in recorder.batches]
    for kept in labels:
        assert (kept.bincount() / BOX_COUNT).tolist() == pytest.approx(expected, abs=0.05)
    assert torch.equal(*labels) == (score_thr == 0.5)


def test_teacher_is_ema_of_student_without_target_dataloader(tmp_path):
    hook, recorder = train_offline(tmp_path, alpha=0.5)
    initial, first, second = recorder.weights
    assert not torch.equal(initial, second)
    torch.testing.assert_close(hook.teacher.backbone.weight, (initial + first) / 4 + second / 2)
    torch.testing.assert_close(recorder.batches[0]['inputs'][0], torch.full((3, 32, 32), 100.0))


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(pseudo_labels='cached'), "pseudo_labels .*'cached'"),
        (dict(score_thr=(0.1, 0.2, 0.3)), r'score_thr must be a number or \(low, high\)'),
        (dict(score_thr=(0.5, 1.5)), 'score_thr must be from 0 to 1'),
        (dict(score_thr=(0.8, 0.2)), 'score_thr'),
    ],
)
def test_invalid_argument_is_rejected_by_name(options, message):
    with pytest.raises(GeoShiftError, match=message):
        MeanTeacher(**options)


def test_homography_only_iters_above_max_iters_is_rejected(stage3):
    stage3.custom_hooks[0]['homography_only_iters'] = 5
    with pytest.raises(GeoShiftError, match=r'homography_only_iters=5 exceeds .*max_iters=4'):
        Runner.from_cfg(stage3).train()
