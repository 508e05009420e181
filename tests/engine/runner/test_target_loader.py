import pytest
import torch
from mmdet.registry import MODELS

from mmgeoshift import GeoShiftError
from mmgeoshift.engine.runner.target_loader import TargetBatch
from tests.helpers.zoo import build_small_config, make_batch


def test_target_losses_are_selected_and_weighted():
    model = MODELS.build(build_small_config()).eval()
    target = make_batch(model, [(64, 96)])
    actual = TargetBatch(*target, weight=0.25, loss_keys=['cls']).compute_losses(model)
    expected = {'target.loss_cls': 0.25 * sum(model.loss(*target)['loss_cls'])}
    torch.testing.assert_close(actual, expected)
    with pytest.raises(GeoShiftError, match='matches none'):
        TargetBatch(*target, weight=0.25, loss_keys=['obj']).compute_losses(model)
