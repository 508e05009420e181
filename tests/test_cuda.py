"""Device-dependent paths. Each test runs on the CPU, and on a GPU with MMGEOSHIFT_TEST_CUDA=1."""

import json
from contextlib import contextmanager, nullcontext

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.runner import Runner

from mmgeoshift.apis import predict, run_demo
from tests.helpers.narrow_models import (
    IMAGE_SIZE,
    build_narrow_config,
    build_trained_model,
    make_fp64_batch,
    predict_boxes,
)
from tests.helpers.training import build_stage_config
from tests.helpers.zoo import (
    FAMILIES,
    build_small_config,
    build_zoo_config,
    calibrate_model,
    make_batch,
    wrap_detector,
)
from tools.benchmarks.reference import build_reference_model

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a GPU')
needs_no_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason='Runner would select the GPU')
DEVICES = ['cpu', pytest.param('cuda', marks=needs_cuda)]
DINO = 'dino/dino-4scale_r50_8xb2-12e_coco.py'


@contextmanager
def forbid_cuda_sync():
    torch.cuda.set_sync_debug_mode('error')
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode('default')


@contextmanager
def use_deterministic_algorithms():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def assert_predict_matches_cpu(inputs, output_directory, device, score_thr):
    counts = []
    for name, predict_device in dict(expected='cpu', actual=device).items():
        predict(*inputs, output_directory / name, device=predict_device)
        results = json.loads((output_directory / name / 'results.json').read_text())
        counts.append(sum(result['score'] > score_thr for result in results))
    assert counts[0] > 0
    assert abs(counts[0] - counts[1]) <= 1


@pytest.mark.parametrize('device', DEVICES)
@pytest.mark.parametrize('family', ['retinanet', 'c4'])
def test_boxes_match_cpu_reference(family, device):
    cfg = build_narrow_config(family)
    model = build_trained_model(cfg)
    expected = predict_boxes(build_reference_model(model, cfg, IMAGE_SIZE))
    actual = predict_boxes(model.to(device))
    torch.testing.assert_close(actual, expected, check_device=False, atol=1e-3, rtol=0)


@pytest.mark.parametrize('precision', ['fp32', 'bf16'])
@pytest.mark.parametrize(
    ('family', 'device'),
    # models/detectors/test_families.py runs the full-width families on the CPU.
    [('small', 'cpu'), *(pytest.param(f, 'cuda', marks=needs_cuda) for f in [*FAMILIES, DINO])],
)
def test_backward_and_predict(family, device, precision):
    cfg = build_small_config() if family == 'small' else build_zoo_config(family)
    model = wrap_detector(cfg, homography_neck=dict(num_homographies=2), precision=precision)
    model.to(device).train()
    batch = make_batch(model, [(256, 320), (200, 300)])
    model.parse_losses(model(*batch, mode='loss'))[0].backward()
    gradient = model.homography_neck.homographies.grad
    assert gradient.isfinite().all()
    assert gradient.all()
    with torch.no_grad():
        assert all(len(sample.pred_instances) for sample in model.eval()(*batch, mode='predict'))


@pytest.mark.parametrize('device', DEVICES)
@pytest.mark.parametrize('trainable', ['aggregator', 'all'])
@pytest.mark.parametrize('conditioned', [False, True])
def test_neck_backward_needs_no_host_sync(trainable, conditioned, device):
    cfg = build_narrow_config('retinanet')
    cfg.homography_neck.conditioned, cfg.trainable = conditioned, trainable
    model = MODELS.build(cfg)
    calibrate_model(model)
    images = make_fp64_batch(model.to(device).train())[0].float()
    sizes = torch.tensor([IMAGE_SIZE] * 2)
    with forbid_cuda_sync() if device == 'cuda' else nullcontext():
        features = model.homography_neck(images, model._extract_base_feat, sizes)
        sum(level.sum() for level in features).backward()
    assert model.homography_neck.aggregator[0].layers[-1].weight.grad.any()


@pytest.mark.parametrize('device', DEVICES)
def test_deterministic_mode_keeps_gradients_without_grid_sample(device, monkeypatch):
    def compute_gradient():
        loss = model.parse_losses(model.loss(*make_fp64_batch(model)))[0]
        return loss, torch.autograd.grad(loss, model.homography_neck.homographies)

    model = build_trained_model(build_narrow_config('retinanet')).to(device)
    expected = compute_gradient()
    monkeypatch.delattr('torch.nn.functional.grid_sample')  # Only CUDA would reject it.
    with use_deterministic_algorithms():
        first, second = compute_gradient(), compute_gradient()
    torch.testing.assert_close(first, expected)
    torch.testing.assert_close(first, second, atol=0, rtol=0)


@pytest.mark.usefixtures('skip_runner_setup')
@pytest.mark.parametrize(
    ('device', 'amp_dtype', 'max_iters'),
    [
        pytest.param('cpu', None, 2, marks=needs_no_cuda),  # AmpOptimWrapper needs a GPU.
        pytest.param('cuda', 'float16', 12, marks=needs_cuda),
        pytest.param('cuda', 'bfloat16', 12, marks=needs_cuda),
    ],
)
def test_three_stages_train_resume_and_test(device, amp_dtype, max_iters, data, tmp_path):
    checkpoint = None
    for stage in ('source', 'aggregator', 'geoshift'):
        cfg = build_stage_config(stage, data, tmp_path / stage, checkpoint, max_iters)
        if amp_dtype:
            loss_scale = dict(init_scale=256)
            cfg.optim_wrapper.update(type='AmpOptimWrapper', dtype=amp_dtype, loss_scale=loss_scale)
            cfg.test_cfg.fp16 = True
        if stage == 'geoshift':
            hook = dict(type='MeanTeacher', homography_only_iters=max_iters // 2, score_thr=0.1)
            cfg.custom_hooks = [hook]
        model = Runner.from_cfg(cfg).train()
        checkpoint = str(tmp_path / stage / f'iter_{max_iters}.pth')
    neck = model.homography_neck
    assert neck.homographies.device.type == device
    assert not torch.equal(neck.homographies, neck.initial)
    cfg.update(resume=True, load_from=None)
    cfg.train_cfg.max_iters += 2
    runner = Runner.from_cfg(cfg)
    runner.train()
    assert runner.iter == max_iters + 2
    assert isinstance(runner.test(), dict)


@pytest.mark.parametrize('device', DEVICES)
def test_predict_matches_cpu(device, data, tmp_path):
    cfg = build_stage_config('source', data, tmp_path, None, 1)
    cfg.model = build_narrow_config('retinanet')
    cfg.model.bbox_head.num_classes = 1
    cfg.dump(tmp_path / 'config.py')
    model = MODELS.build(cfg.model)
    calibrate_model(model)
    torch.save(dict(state_dict=model.state_dict()), tmp_path / 'model.pth')
    inputs = tmp_path / 'config.py', tmp_path / 'model.pth', min((data / 'target_val').iterdir())
    assert_predict_matches_cpu(inputs, tmp_path, device, score_thr=0.5)


@pytest.mark.parametrize(
    'device',
    [
        pytest.param('cpu', marks=[pytest.mark.slow, needs_no_cuda]),
        pytest.param('cuda:0', marks=needs_cuda),
    ],
)
def test_demo_improves_ap50_and_result_runs_on_cpu(device, tmp_path):
    result = run_demo(tmp_path / 'demo')
    assert result.after_ap50 > result.before_ap50 + 10
    work_dir, images = result.report.parent, tmp_path / 'demo' / 'data' / 'target_val'
    assert json.loads((work_dir / 'summary.json').read_text())['device'] == device
    inputs = work_dir / 'adapted.py', work_dir / 'adapted.pth', min(images.iterdir())
    assert_predict_matches_cpu(inputs, tmp_path, device, score_thr=0.9)
