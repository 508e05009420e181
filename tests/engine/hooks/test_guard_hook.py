import json
import shutil

import pytest
import torch
from mmengine.runner import CheckpointLoader, Runner

from mmgeoshift import GeoShiftError
from tests.helpers.training import build_stage_config

pytestmark = pytest.mark.usefixtures('skip_runner_setup')


@pytest.fixture
def data_copy(data, tmp_path):
    return shutil.copytree(data, tmp_path / 'data')


def rename_categories(path, *names):
    coco = json.loads(path.read_text())
    coco['categories'] = [dict(id=i, name=name) for i, name in enumerate(names, 1)]
    path.write_text(json.dumps(coco))


@pytest.mark.parametrize(
    ('file_classes', 'config_classes', 'message'),
    [
        (['car'], ('Car',), r"lists \['Car'\], and .*source_train.json has \['car'\]"),
        (['car', 'Car'], ('car',), "would drop the boxes of 'Car'"),
        (['car', 'bus'], ('bus', 'car'), "in the file's order"),
        (['car', 'bus'], ('car', 'bus'), 'roi_head.bbox_head.num_classes'),
    ],
)
def test_class_mismatch_is_rejected(data_copy, tmp_path, file_classes, config_classes, message):
    rename_categories(data_copy / 'source_train.json', *file_classes)
    config = build_stage_config('source', data_copy, tmp_path, None, max_iters=1)
    config.train_dataloader.dataset.metainfo.classes = config_classes
    with pytest.raises(GeoShiftError, match=message):
        Runner.from_cfg(config).train()


@pytest.mark.parametrize('action', ['train', 'test'])
def test_checkpoint_of_other_classes_is_rejected(data_copy, tmp_path, checkpoints, action):
    config = build_stage_config(
        'aggregator', data_copy, tmp_path, checkpoints['aggregator'], max_iters=1
    )
    dataset = config[f'{action}_dataloader'].dataset
    rename_categories(data_copy / dataset.ann_file, 'bus')
    dataset.metainfo.classes = ('bus',)
    with pytest.raises(
        GeoShiftError, match=r"trained on \['car'\], and the config lists \['bus'\]"
    ):
        getattr(Runner.from_cfg(config), action)()


def test_missing_source_image_is_rejected(data_copy, tmp_path):
    (data_copy / 'source_train' / '0003.jpg').unlink()
    with pytest.raises(GeoShiftError, match=r'0003\.jpg'):
        Runner.from_cfg(
            build_stage_config('source', data_copy, tmp_path, None, max_iters=1)
        ).train()


def test_stage_2_requires_load_from(data, tmp_path):
    with pytest.raises(GeoShiftError, match='load_from'):
        Runner.from_cfg(build_stage_config('aggregator', data, tmp_path, None, max_iters=1)).train()


def test_non_finite_loss_stops_training_before_saving(data, tmp_path):
    config = build_stage_config('source', data, tmp_path, None, max_iters=1)
    config.model.rpn_head.loss_cls.loss_weight = 1e39
    with pytest.raises(GeoShiftError, match='loss_rpn_cls is not finite'):
        Runner.from_cfg(config).train()
    assert not list(tmp_path.glob('*.pth'))


def test_non_finite_weights_are_never_saved(data, tmp_path):
    runner = Runner.from_cfg(build_stage_config('source', data, tmp_path, None, max_iters=1))
    runner.model.rpn_head.rpn_cls.bias.register_hook(lambda grad: grad * float('nan'))
    with pytest.raises(GeoShiftError, match=r'rpn_head\.rpn_cls\.bias is not finite'):
        runner.train()
    assert not list(tmp_path.glob('*.pth'))


def test_stage_2_without_trainable_parameters_is_rejected(data, tmp_path, checkpoints):
    config = build_stage_config('aggregator', data, tmp_path, checkpoints['source'], max_iters=1)
    config.model.homography_neck = dict(aggregator=dict(type='MeanAggregator'))
    with pytest.raises(GeoShiftError, match='Skip stage 2'):
        Runner.from_cfg(config).train()


def save_modified(source, path, modify):
    state_dict = CheckpointLoader.load_checkpoint(source)['state_dict']
    torch.save(dict(state_dict=modify(state_dict)), path)
    return str(path)


@pytest.mark.parametrize(('stage', 'action'), [('source', 'test'), ('aggregator', 'train')])
@pytest.mark.parametrize(
    ('modify', 'message'),
    [
        (lambda d: d | {'backbone.layer1.2.bn1.bias': torch.ones(1)}, r'1\.2\.bn1\.bias is not in'),
        (lambda d: {k: d[k] for k in d if 'running' not in k}, r'bn1\.running_mean is missing'),
        (lambda d: d | {'backbone.bn1.bias': d['backbone.bn1.bias'] * torch.nan}, 'contains NaN'),
    ],
    ids=['unexpected', 'statistics', 'nan'],
)
def test_invalid_checkpoint_is_rejected(
    stage, action, modify, message, data, tmp_path, checkpoints
):
    path = save_modified(checkpoints['source'], tmp_path / 'bad.pth', modify)
    runner = Runner.from_cfg(build_stage_config(stage, data, tmp_path, path, max_iters=1))
    with pytest.raises(GeoShiftError, match=rf'bad\.pth: .*{message}'):
        getattr(runner, action)()


def test_stage_1_fine_tunes_compiled_checkpoint_with_another_head(data, tmp_path, checkpoints):
    def modify(state_dict):
        return {f'_orig_mod.{k.replace("roi_head", "old_head")}': v for k, v in state_dict.items()}

    path = save_modified(checkpoints['source'], tmp_path / 'other.pth', modify)
    config = build_stage_config('source', data, tmp_path, path, max_iters=1)
    config.optim_wrapper.optimizer.lr = 0
    weight = Runner.from_cfg(config).train().backbone.conv1.weight
    assert torch.equal(weight, torch.load(path)['state_dict']['_orig_mod.backbone.conv1.weight'])
