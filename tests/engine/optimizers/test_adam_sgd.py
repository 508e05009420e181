import copy

import pytest
import torch
from mmengine.optim import MultiStepLR, build_optim_wrapper
from torch import nn

from mmgeoshift import GeoShiftError
from mmgeoshift.engine.optimizers.adam_sgd import enable_fused_adam


def build_model():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))


def build_wrapper(model, keys=None, **options):
    keys = {'0.weight': dict(optimizer='adam')} if keys is None else keys
    optimizer = dict(type='AdamSGD', lr=0.1, weight_decay=0.01, adam_lr=0.02, **options)
    return build_optim_wrapper(
        model, dict(optimizer=optimizer, paramwise_cfg=dict(custom_keys=keys))
    )


@pytest.mark.parametrize(
    'options', [dict(momentum=0.9), dict(momentum=0.0), dict(momentum=0.8, nesterov=True)]
)
def test_matches_torch_adam_and_scheduled_sgd_across_resume(options):
    model = build_model()
    reference = copy.deepcopy(model)
    wrapper = build_wrapper(model, **options)
    schedule = MultiStepLR(wrapper, milestones=[3], by_epoch=False)
    first, *rest = reference.parameters()
    adam = torch.optim.Adam([first], lr=0.02)
    sgd = torch.optim.SGD(rest, lr=0.1, weight_decay=0.01, **options)
    sgd_schedule = torch.optim.lr_scheduler.MultiStepLR(sgd, [3])

    for step in range(10):
        if step == 6:
            state = copy.deepcopy(wrapper.state_dict())
            wrapper = build_wrapper(model, **options)
            wrapper.load_state_dict(state)
        x = torch.randn(8, 4)
        wrapper.update_params(model(x).square().mean())
        schedule.step()
        reference.zero_grad()
        reference(x).square().mean().backward()
        adam.step()
        sgd.step()
        sgd_schedule.step()
        torch.testing.assert_close(model.state_dict(), reference.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ('keys', 'message'),
    [
        ({'0.wieght': dict(optimizer='adam')}, "'0.wieght' matches no parameter"),
        ({'0.weight': dict(optimizer='adam'), 'neck': dict(lr_mult=2)}, "'neck' matches no"),
        ({'0.weight': dict(optimizer='adamw')}, "must be 'adam' or 'sgd'"),
        ({}, 'no trainable parameter is tagged'),
    ],
)
def test_invalid_custom_keys_are_rejected(keys, message):
    with pytest.raises(GeoShiftError, match=message):
        build_wrapper(build_model(), keys)


def test_other_optimizers_ignore_unmatched_keys():
    config = dict(
        optimizer=dict(type='SGD', lr=0.1), paramwise_cfg=dict(custom_keys=dict(unmatched={}))
    )
    assert len(build_optim_wrapper(build_model(), config).optimizer.param_groups) == 4


def test_fused_adam_matches_unfused_on_channels_last_weights():
    def train_conv(optimizer):
        torch.manual_seed(0)
        conv = torch.nn.Conv2d(8, 4, 3).to(memory_format=torch.channels_last)
        adam = getattr(torch.optim, optimizer.pop('type'))(conv.parameters(), **optimizer)
        for _ in range(3):
            adam.zero_grad()
            conv(torch.randn(2, 8, 5, 5)).square().sum().backward()
            adam.step()
        return conv.weight

    settings = dict(optimizer=dict(type='AdamW', lr=0.1))
    fused = dict(enable_fused_adam(settings)['optimizer'])
    torch.testing.assert_close(train_conv(fused), train_conv(settings['optimizer']))
    assert enable_fused_adam(sgd := dict(optimizer=dict(type='SGD'))) == sgd
