"""``adapt`` and its geoshift.py, on a network that is trained from scratch on rendered scenes."""

import pytest
from mmengine.config import Config
from mmengine.runner import Runner

from mmgeoshift.apis import Effort, adapt
from mmgeoshift.datasets.io.coco import read_coco
from mmgeoshift.datasets.synthetic.scenes import write_rendered_split
from mmgeoshift.evaluation.coco_metric import evaluate_detector
from mmgeoshift.geometry import PinholeCamera
from mmgeoshift.inference import load_detector
from mmgeoshift.utils.paths import config_path

pytestmark = pytest.mark.usefixtures('skip_runner_setup')

TEST_SIZE = (192, 64)
SOURCE_CAMERA = PinholeCamera(*TEST_SIZE, fov=80)
TARGET_CAMERA = PinholeCamera(*TEST_SIZE, fov=36)


def train_base_detector(root):
    cfg = Config.fromfile(config_path('demo/demo_source.py'))
    cfg.merge_from_dict(
        {
            'work_dir': str(root / 'base'),
            'log_level': 'ERROR',
            'model.backbone': dict(
                num_stages=2, strides=(1, 1), dilations=(1, 1), out_indices=(1,)
            ),
            'model.neck': dict(in_channels=[32], out_channels=16, num_outs=1),
            'model.rpn_head': dict(in_channels=16, feat_channels=16),
            'model.rpn_head.anchor_generator': dict(strides=[4], scales=[3.5, 7], ratios=[0.5]),
            'model.roi_head.bbox_roi_extractor': dict(out_channels=16, featmap_strides=[4]),
            'model.roi_head.bbox_roi_extractor.roi_layer': dict(output_size=4, sampling_ratio=2),
            'model.roi_head.bbox_head': dict(in_channels=16, roi_feat_size=4),
            'model.train_cfg.rcnn.sampler.num': 32,
            'model.train_cfg.rpn_proposal': dict(nms_pre=150, max_per_img=40),
            'model.test_cfg.rpn': dict(nms_pre=150, max_per_img=40),
            'train_dataloader.dataset.data_root': str(root),
            'test_dataloader.dataset.pipeline.1.scale': TEST_SIZE,
            'train_cfg.max_iters': 250,
            'optim_wrapper.optimizer.lr': 4e-3,
        }
    )
    runner = Runner.from_cfg(cfg)
    runner.train()
    return root / 'base' / 'demo_source.py', root / 'base' / f'iter_{runner.iter}.pth'


@pytest.fixture(scope='module')
def root(tmp_path_factory, skip_runner_setup):
    root = tmp_path_factory.mktemp('trained')
    write_rendered_split(root / 'source_train', SOURCE_CAMERA, range(100))
    write_rendered_split(root / 'target', TARGET_CAMERA, range(100, 180), labelled=False)
    write_rendered_split(root / 'val', TARGET_CAMERA, range(200, 250))
    return root


@pytest.fixture(scope='module')
def summary(root):
    options = dict(val=root / 'val.json', val_images=root / 'val', effort=Effort(16, 0, 150))
    return adapt(*train_base_detector(root), root / 'target', root / 'w', **options)


def test_student_beats_base_detector_on_new_camera_without_source(summary):
    assert summary['pixels']['student'] == 1
    assert summary['val_ap50']['student'] > summary['val_ap50']['stock'] + 20
    assert summary['val_ap']['student'] > summary['val_ap']['stock'] + 5


def test_homography_learned_from_the_identity_raises_ap(root, summary):
    cfg = Config.fromfile(root / 'w' / 'geoshift.py')
    assert cfg.model.homography_neck.init[0][0] == pytest.approx(summary['evidence']['zoom'], 0.02)
    cfg.model.homography_neck.update(init='identity', num_homographies=1)
    cfg.model.trainable, cfg.optim_wrapper.optimizer.adam_lr = 'homographies', 0.03
    cfg.train_cfg.max_iters, cfg.train_dataloader.batch_size = 80, 1
    cfg.update(work_dir=str(root / 'views'), log_level='ERROR')
    Runner.from_cfg(cfg).train()
    files = root / 'views' / 'geoshift.py', root / 'views' / 'iter_80.pth'
    detector = load_detector(*files)
    samples = read_coco(root / 'val.json', root / 'val', detector.classes)
    assert evaluate_detector(detector, samples, [0]).ap50 > summary['val_ap50']['stock'] + 15
