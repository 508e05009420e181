import copy
from types import SimpleNamespace

import pytest
import torch
from mmengine.runner import Runner

from mmgeoshift import GeoShiftError
from mmgeoshift.engine.hooks.fast_layers_hook import FastLayers
from tests.helpers.training import build_stage_config
from tests.helpers.zoo import build_small_config, wrap_detector


def test_bf16_applies_to_model_copy_and_is_restored_after_run(data, tmp_path):
    def get_feature_dtypes(model):
        dtypes = []
        with model.neck.register_forward_hook(lambda _, __, out: dtypes.append(out[0].dtype)):
            features = model.extract_feat(torch.zeros(1, 3, 32, 32))
        return dtypes[0], features[0].dtype

    config = build_stage_config('source', data, tmp_path, None, 1)
    config.custom_hooks = [dict(type='FastLayers', precision='bf16')]
    runner = Runner.from_cfg(config)
    runner.call_hook('before_run')
    assert get_feature_dtypes(copy.deepcopy(runner.model).eval()) == (torch.bfloat16, torch.float32)
    runner.call_hook('after_run')
    assert get_feature_dtypes(runner.model.eval()) == (torch.float32, torch.float32)


@pytest.mark.parametrize('fast_layers', [True, False])
def test_hook_respects_fast_layers_setting(fast_layers):
    model = wrap_detector(build_small_config(), fast_layers=fast_layers)
    FastLayers().before_run(SimpleNamespace(model=model))
    assert any(type(m).__name__.startswith('Fast') for m in model.modules()) == fast_layers
    assert model.backbone.conv1.weight.is_contiguous() != fast_layers


def test_invalid_precision_raises():
    with pytest.raises(GeoShiftError, match="not 'fp8'"):
        FastLayers('fp8')
