"""``MeanTeacher`` with a zoo detector as its student."""

import copy

import pytest
import torch
from mmdet.models.detectors import FasterRCNN
from mmengine.runner import Runner

from mmgeoshift import GeoShiftError
from tests.helpers.training import build_stage_config, record_training
from tests.helpers.zoo import IDENTITY_MEAN

pytestmark = pytest.mark.usefixtures('skip_runner_setup')


@pytest.fixture(scope='module')
def base_config(data, tmp_path_factory, checkpoints):
    work_dir = tmp_path_factory.mktemp('base')
    return build_stage_config('mean_teacher', data, work_dir, checkpoints['source'], max_iters=1)


@pytest.fixture
def plain_config(base_config, tmp_path):
    config = copy.deepcopy(base_config)
    config.work_dir = str(tmp_path)
    config.custom_hooks[0].score_thr = 0.1
    return config


def test_losses_match_geoshift_with_one_identity_view(plain_config, monkeypatch):
    def reseed(self, images, device):
        torch.manual_seed(0)  # Building the two models consumes different numbers of random draws.
        return images

    monkeypatch.setattr('mmgeoshift.datasets.transforms.photometric.BGRTransform.__call__', reseed)
    run = record_training(plain_config)
    assert type(run.runner.model) is FasterRCNN
    assert len(run.targets[0].data_samples[0].gt_instances)
    plain_config.model.update(
        type='GeoShiftDetector', detector_type='FasterRCNN', homography_neck=IDENTITY_MEAN
    )
    plain_config.work_dir += '/wrapped'
    losses = run.losses[0]
    assert losses['target.loss_cls'] > 0
    torch.testing.assert_close(
        losses, record_training(plain_config).losses[0], atol=1e-3, rtol=1e-2
    )
    terms = [value for name, value in losses.items() if 'loss_' in name]
    torch.testing.assert_close(losses['loss'], sum(terms))


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        (dict(load_from=None), 'load_from'),
        ({'custom_hooks.0.homography_only_iters': 1}, "need model.type='GeoShiftDetector'"),
        ({'model.roi_head.bbox_head.fc_out_channels': 8}, 'roi_head.bbox_head'),
        ({'custom_hooks.0.type': 'AdaptiveTeacher'}, "needs model.type='AdversarialDetector'"),
    ],
)
def test_invalid_config_is_rejected_before_training(plain_config, change, message):
    plain_config.merge_from_dict(change)
    with pytest.raises(GeoShiftError, match=message):
        Runner.from_cfg(plain_config).train()
