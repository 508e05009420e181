import json

import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner

from mmgeoshift.inference import load_detector
from mmgeoshift.inference.export import make_standalone_config, save_detector
from tests.helpers.squares import write_detector, write_frames

pytestmark = pytest.mark.usefixtures('skip_runner_setup')

PRIVATE_SETTINGS = """
custom_imports = dict(imports=['tests.helpers.squares', 'mmgeoshift'])
token = 'SECRET'
load_from = work_dir = '/SECRET/run'
model['backbone'] = dict(init_cfg=dict(type='Pretrained', checkpoint='https://SECRET/a.pth'))
pipeline[0]['backend_args'] = dict(backend='petrel', conf_path='/SECRET.conf')
dataset = dict(
    type='CocoDataset', data_root='/SECRET', ann_file='SECRET.json', data_prefix=dict(img='SECRET'),
    metainfo=dict(owner='SECRET'), test_mode=True, pipeline=pipeline,
)
train_dataloader = test_dataloader = dict(dataset=dict(type='ConcatDataset', datasets=[dataset]))
test_evaluator = [
    dict(type='CocoMetric', ann_file='/SECRET.json', format_only=True, outfile_prefix='/SECRET')
]
backend = dict(type='WandbVisBackend', init_kwargs=dict(key=token))
visualizer = dict(type='DetLocalVisualizer', vis_backends=[backend])
custom_hooks = [dict(type='TrackerHook', token=token)]
default_hooks = dict(logger=dict(type='LoggerHook', out_dir='s3://SECRET'))
"""


@pytest.mark.parametrize('standalone', [False, True])
def test_outputs_hold_no_private_settings_and_still_evaluate(standalone, tmp_path):
    config, checkpoint = write_detector(tmp_path)
    detector = load_detector(config, checkpoint, 'cpu')
    private_config = tmp_path / 'private.py'
    private_config.write_text(config.read_text() + PRIVATE_SETTINGS)
    cfg = Config.fromfile(private_config)
    save_detector(detector, make_standalone_config(cfg) if standalone else cfg, tmp_path / 'out')
    text = (tmp_path / 'out.py').read_text()
    assert 'SECRET' not in text
    assert ('geoshift' in text.lower()) != standalone
    assert set(torch.load(tmp_path / 'out.pth')['meta']) == {'dataset_meta', 'mmgeoshift_format'}

    frames = write_frames(tmp_path / 'frames', 40, frames=1)
    coco = json.loads(frames.with_suffix('.json').read_text())
    for index, annotation in enumerate(coco['annotations'], 1):  # COCOeval needs these keys.
        annotation.update(id=index, area=annotation['bbox'][2] ** 2, iscrowd=0)
    frames.with_suffix('.json').write_text(json.dumps(dict(coco, info={})))
    cfg = Config.fromfile(tmp_path / 'out.py')
    cfg.merge_from_dict(
        {
            'test_dataloader.dataset.ann_file': f'{frames}.json',
            'test_dataloader.dataset.data_prefix.img': str(frames),
            'test_evaluator.0.ann_file': f'{frames}.json',
        }
    )
    cfg.update(work_dir=str(tmp_path / 'test'), load_from=str(tmp_path / 'out.pth'))
    assert Runner.from_cfg(cfg).test()['coco/bbox_mAP_50'] == 1
