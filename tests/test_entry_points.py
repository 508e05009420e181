"""Every documented entry point, on the small configs and on checkpoints of every stage.

A process takes seconds to start, so only the slow tests cross every entry point with every stage.
"""

import json
import re

import pytest

from mmgeoshift.datasets.io.images import read_image
from mmgeoshift.inference.export import save_detector
from mmgeoshift.inference.loading import load_detector
from mmgeoshift.inference.view_configs import build_views_config
from mmgeoshift.structures.view import View
from tests.helpers.processes import MIM, PYTHON, ROOT, run_command

STAGES = ('source', 'aggregator', 'geoshift')
TRAINERS = {
    'mim mmgeoshift': (MIM, 'train', 'mmgeoshift'),
    'mim mmdet': (MIM, 'train', 'mmdet'),
    'tools': (PYTHON, ROOT / 'tools' / 'train.py'),
}
# No download, boxes even from a detector that is untrained, and one small image to evaluate.
OPTIONS = (
    *('model.backbone.init_cfg=None', 'model.test_cfg.rcnn.score_thr=0.0'),
    *('val_dataloader.dataset.indices=1', 'val_dataloader.dataset.pipeline.1.scale=(160,64)'),
    *('test_dataloader.dataset.indices=1', 'test_dataloader.dataset.pipeline.1.scale=(160,64)'),
)


def write_config(stage, directory):
    """Write a user's config that inherits the shipped one."""
    path = directory / f'fov_{stage}.py'
    lines = [
        f"_base_ = 'mmgeoshift::small/{path.name}'",
        'model = dict(test_cfg=dict(rcnn=dict(score_thr=0.0)))',
        '_base_.test_dataloader.dataset.pipeline[1].scale = (160, 64)',
    ]
    path.write_text('\n'.join(lines))
    return path


def train_all_stages(trainers, data, directory):
    paths, previous = {}, None
    for stage, trainer in zip(STAGES, trainers, strict=True):
        options = (*OPTIONS, 'train_cfg.max_iters=1', 'param_scheduler=None')
        options += (
            'default_hooks.logger.interval=1',
            'train_dataloader.dataset.pipeline.2.scale=(160,64)',
        )
        options += ('custom_hooks.0.homography_only_iters=1',) * (stage == 'geoshift')
        output = run_command(
            *TRAINERS[trainer],
            write_config(stage, directory),
            *('--cfg-options', *options, 'train_dataloader.batch_size=1', f'load_from={previous}'),
            cwd=directory,
            MMGEOSHIFT_DATA=data.parent,
        )
        assert 'coco/bbox_mAP_50' in output
        paths[stage] = previous = directory / 'work_dirs' / f'fov_{stage}' / 'iter_1.pth'
    assert re.search(r'pseudo_boxes: .* H4\.ly: ', output)
    return paths


@pytest.fixture(scope='module')
def checkpoints(data, tmp_path_factory):
    return train_all_stages(
        ('tools', 'mim mmgeoshift', 'mim mmdet'), data, tmp_path_factory.mktemp('mim')
    )


@pytest.mark.slow
@pytest.mark.parametrize('trainer', TRAINERS)
def test_train(trainer, data, tmp_path):
    assert all(path.is_file() for path in train_all_stages([trainer] * 3, data, tmp_path).values())


@pytest.mark.parametrize(
    'stage', [*(pytest.param(stage, marks=pytest.mark.slow) for stage in STAGES[:2]), STAGES[2]]
)
def test_mim_test_and_tools_test_agree(stage, checkpoints, data, tmp_path):
    shipped = f'mmgeoshift::small/fov_{stage}.py'
    commands = dict(
        mmgeoshift=(MIM, 'test', 'mmgeoshift', shipped, '--checkpoint'),
        mmdet=(MIM, 'test', 'mmdet', write_config(stage, tmp_path), '--checkpoint'),
        tools=(PYTHON, ROOT / 'tools' / 'test.py', shipped),
    )
    results = []
    for name, command in commands.items():
        options = ('--cfg-options', *OPTIONS, f'test_evaluator.outfile_prefix={name}')
        run_command(
            *command, checkpoints[stage], *options, cwd=tmp_path, MMGEOSHIFT_DATA=data.parent
        )
        results.append(json.loads((tmp_path / f'{name}.bbox.json').read_text()))
    assert results[0]
    assert results[0] == results[1] == results[2]


INIT_DETECTOR = """
import json, sys
from mmdet.apis import inference_detector, init_detector
for config, checkpoint in json.loads(sys.argv[2]):
    model = init_detector(config, checkpoint, device='cpu')
    print('scores', inference_detector(model, sys.argv[1]).pred_instances.scores.tolist())
"""
INFERENCER = """
import json, sys
from mmdet.apis import DetInferencer
for config, checkpoint in json.loads(sys.argv[2]):
    result = DetInferencer(config, checkpoint, device='cpu')(sys.argv[1], out_dir='drawn')
    print('scores', result['predictions'][0]['scores'])
"""


def test_init_detector_and_inferencer_agree_with_predictor(checkpoints, data, tmp_path):
    predictor = load_detector(write_config('source', tmp_path), checkpoints['source'])
    views = [View(), View.from_zoom(1.5, (0.2, 0.2, 0.8, 0.8))]
    save_detector(
        predictor, build_views_config(predictor.cfg, views, 40, None), tmp_path / 'adapted'
    )
    models = [(write_config(stage, tmp_path), checkpoints[stage]) for stage in reversed(STAGES)]
    models.append((tmp_path / 'adapted.py', tmp_path / 'adapted.pth'))
    image = data / 'target_val' / '0000.jpg'
    expected = [load_detector(*files).detect(read_image(image)).scores.tolist() for files in models]
    assert all(expected)
    # Only a process's first config has to import the package, so each wrapper is first once.
    for program, step in ((INIT_DETECTOR, 1), (INFERENCER, -1)):
        files = json.dumps(models[::step], default=str)
        output = run_command(PYTHON, '-c', program, image, files, cwd=tmp_path)
        actual = [json.loads(scores) for scores in re.findall(r'scores (\[.*\])', output)]
        assert actual == [pytest.approx(scores, abs=1e-4) for scores in expected[::step]]
    assert (tmp_path / 'drawn' / 'vis' / '0000.jpg').is_file()


def test_bad_input_prints_one_line_error(checkpoints, data, tmp_path):
    command = (
        PYTHON,
        ROOT / 'tools' / 'test.py',
        write_config('geoshift', tmp_path),
        checkpoints['source'],
    )
    output = run_command(*command, cwd=tmp_path, succeeds=False, MMGEOSHIFT_DATA=data.parent)
    assert re.match('error: .*aggregator', output.splitlines()[-1])
    assert 'Traceback' not in output
