import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.runner.checkpoint import load_state_dict

from mmgeoshift import GeoShiftError
from mmgeoshift.inference import load_detector
from tests.helpers.processes import PYTHON, ROOT, run_command
from tests.helpers.squares import write_detector
from tests.helpers.zoo import build_small_config, build_zoo_config, make_batch, wrap_detector


def test_checkpoint_without_class_names_loads_in_new_process(tmp_path):
    config, checkpoint = write_detector(tmp_path)
    torch.save(torch.load(checkpoint)['state_dict'], checkpoint)
    code = 'import sys; from mmgeoshift.inference import load_detector\n'
    code += 'print(load_detector(*sys.argv[1:]).classes[:2])'
    assert "('person', 'bicycle')" in run_command(PYTHON, '-c', code, config, checkpoint, cwd=ROOT)


def test_checkpoint_that_is_not_a_mapping_is_rejected(tmp_path):
    config, checkpoint = write_detector(tmp_path)
    torch.save([1], checkpoint)
    with pytest.raises(GeoShiftError, match=rf'{checkpoint.name}: .* got list'):
        load_detector(config, checkpoint)


@pytest.mark.parametrize(
    ('meta', 'message'),
    [
        ('text', 'meta must be a dict, got str'),
        (torch.zeros(2), 'meta must be a dict, got Tensor'),
        (dict(dataset_meta=['red']), 'dataset_meta must be a dict, got list'),
        (dict(CLASSES=2), 'CLASSES must be a list of names, got int'),
    ],
)
def test_malformed_meta_is_rejected(meta, message, tmp_path):
    config, checkpoint = write_detector(tmp_path)
    torch.save(torch.load(checkpoint) | dict(meta=meta), checkpoint)
    with pytest.raises(GeoShiftError, match=f'{checkpoint.name}: {message}'):
        load_detector(config, checkpoint)


def test_single_class_name_is_not_split_into_letters(tmp_path):
    assert load_detector(*write_detector(tmp_path, classes='red')).classes == ('red',)


def test_nan_buffer_is_rejected(tmp_path):
    config, checkpoint = write_detector(tmp_path)
    content = torch.load(checkpoint)
    content['state_dict']['aspect_penalty'].fill_(torch.nan)
    torch.save(content, checkpoint)
    with pytest.raises(GeoShiftError, match='aspect_penalty contains NaN'):
        load_detector(config, checkpoint)


def load_model(directory, model_cfg, state_dict):
    """Save a config and a checkpoint, and load them with ``load_detector``."""
    pipeline = [dict(type='LoadImageFromFile'), dict(type='PackDetInputs')]
    loader = dict(dataset=dict(type='CocoDataset', pipeline=pipeline))
    (directory / 'a.py').write_text(
        f'model = {Config(model_cfg).to_dict()}\ntest_dataloader = {loader}'
    )
    head = model_cfg.get('detector', model_cfg)['bbox_head']
    meta = dict(dataset_meta=dict(classes=list(map(str, range(head['num_classes'])))))
    torch.save(dict(state_dict=state_dict, meta=meta), directory / 'a.pth')
    return load_detector(directory / 'a.py', directory / 'a.pth', 'cpu').model


@pytest.fixture
def state_dict():
    return MODELS.build(build_small_config()).state_dict()


def test_deeper_checkpoint_is_rejected(tmp_path):
    deeper = build_small_config()
    deeper.backbone.depth = 34
    with pytest.raises(GeoShiftError, match=r'a\.pth: .*layer1\.2\..* is not in the model'):
        load_model(tmp_path, build_small_config(), MODELS.build(deeper).state_dict())


@pytest.mark.parametrize(
    ('key', 'value', 'problem'),
    [
        ('backbone.bn1.running_mean', None, 'is missing'),
        ('backbone.bn1.running_var', torch.ones(3), 'has shape'),
        ('backbone.bn1.running_var', torch.full([8], torch.inf), 'contains NaN or infinity'),
        ('backbone.bn1.bias', torch.full([8], torch.nan), 'contains NaN or infinity'),
        ('backbone.bn1.bias', 'text', 'has shape'),
        ('backbone.conv1.bias', torch.ones(8), 'is not in the model'),
        ('homography_neck.homographies', torch.ones(5, 4), 'is not in the model'),
    ],
)
def test_invalid_tensor_is_rejected_by_name(key, value, problem, state_dict, tmp_path):
    state_dict[key] = value
    if value is None:
        del state_dict[key]
    with pytest.raises(GeoShiftError, match=f'{key} {problem}'):
        load_model(tmp_path, build_small_config(), state_dict)


@pytest.mark.parametrize(
    'rename',
    [
        '_orig_mod.{}'.format,
        'module._orig_mod.{}'.format,
        lambda key: key.replace('backbone.', 'backbone._orig_mod.'),
    ],
)
def test_wrapper_prefixes_and_irrelevant_keys_are_accepted(rename, state_dict, tmp_path):
    saved = {rename(key): value for key, value in state_dict.items() if 'num_batches' not in key}
    saved |= dict.fromkeys(['ema_backbone_conv1_weight', 'data_preprocessor.mean'], torch.ones(3))
    model = load_model(tmp_path, build_small_config(), saved)
    torch.testing.assert_close(model.state_dict(), state_dict)


def test_keys_that_a_head_renames_are_accepted(tmp_path):
    cfg = build_zoo_config('fcos')
    cfg.backbone, cfg.neck.in_channels = build_small_config().backbone, [8, 16, 32, 64]
    expected = MODELS.build(cfg).state_dict()
    saved = {key.replace('conv_cls', 'fcos_cls'): value for key, value in expected.items()}
    torch.testing.assert_close(load_model(tmp_path, cfg, saved).state_dict(), expected)


@pytest.mark.parametrize('predict_on', ['teacher', 'student', None])
def test_soft_teacher_loads_the_predicting_branch(predict_on, tmp_path):
    detector = build_small_config()
    cfg = dict(
        type='SoftTeacher',
        detector=detector,
        data_preprocessor=dict(
            type='MultiBranchDataPreprocessor', data_preprocessor=detector.data_preprocessor
        ),
        semi_train_cfg={},
        semi_test_cfg=dict(predict_on=predict_on),
    )
    soft_teacher = MODELS.build(Config(cfg).to_dict() | dict(detector=detector))
    model = load_model(tmp_path, cfg if predict_on else detector, soft_teacher.state_dict())
    expected = getattr(soft_teacher, predict_on or 'teacher').state_dict()
    torch.testing.assert_close(model.state_dict(), expected)


def test_geoshift_detector_checks_a_checkpoint_without_hooks(state_dict):
    neck = dict(aggregator=dict(type='MeanAggregator'))
    model = wrap_detector(build_small_config(), homography_neck=neck).eval()
    saved = {f'_orig_mod.{key}': value for key, value in state_dict.items()}
    load_state_dict(model, saved)
    assert len(model.predict(*make_batch(model))) == 2
    assert torch.equal(model.backbone.conv1.weight, state_dict['backbone.conv1.weight'])
    load_state_dict(model, saved | {'_orig_mod.extra.weight': torch.ones(1)})
    with pytest.raises(GeoShiftError, match=r'\(extra\.weight is not in the model'):
        model.predict(*make_batch(model))
