import copy

import mmcv
import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.runner import Runner
from torch import nn

from mmgeoshift import GeoShiftError
from mmgeoshift.datasets.transforms.photometric import BGRJitter
from mmgeoshift.engine.hooks.mean_teacher_hook import MeanTeacher, update_teacher
from tests.helpers.training import record_training
from tests.helpers.zoo import IDENTITY_MEAN, build_zoo_config, wrap_detector

pytestmark = pytest.mark.usefixtures('skip_runner_setup')

HOMOGRAPHIES = 'homography_neck.homographies'


def get_changed_keys(before, after):
    keys = {key for key in before if not torch.equal(before[key], after[key])}
    return keys - {'homography_neck.learned'}


def test_teacher_matches_closed_form_ema(stage3):
    alpha = stage3.custom_hooks[0]['alpha'] = 0.7
    run = record_training(stage3)
    changed_keys = get_changed_keys(run.teachers[0], run.teachers[4])
    assert HOMOGRAPHIES in changed_keys
    assert any('running_mean' in key for key in changed_keys)
    for key, value in run.teachers[4].items():
        history = [student[key] for student in run.students]
        expected = history[4]
        if value.is_floating_point():
            steps = sum(alpha ** (4 - t) * history[t] for t in range(1, 5))
            expected = alpha**4 * history[0] + (1 - alpha) * steps
        torch.testing.assert_close(value, expected, atol=1e-6, rtol=1e-5)


def test_shared_parameter_is_averaged_once():
    layer = nn.Linear(1, 1, bias=False)
    student = nn.Sequential(layer, layer)
    nn.init.zeros_(layer.weight)
    teacher = copy.deepcopy(student)
    nn.init.ones_(layer.weight)
    update_teacher(teacher, student, alpha=0.75)
    assert teacher[1].weight.item() == 0.25


def test_teacher_updates_only_after_optimizer_steps(stage3):
    stage3.optim_wrapper.accumulative_counts = 2
    teachers = record_training(stage3).teachers
    assert [bool(get_changed_keys(*teachers[t : t + 2])) for t in range(4)] == [
        False,
        True,
        False,
        True,
    ]


def test_homography_only_iters_freezes_other_parameters(stage3):
    students = record_training(stage3).students
    assert get_changed_keys(students[0], students[2]) == {HOMOGRAPHIES}
    parts = {'.'.join(key.split('.')[:2]) for key in get_changed_keys(students[2], students[3])}
    assert {HOMOGRAPHIES, 'homography_neck.aggregator', 'backbone.conv1'} <= parts
    assert 'roi_head.bbox_head' in parts


@pytest.mark.parametrize('adapt_norm', [False, True])
def test_trainable_homographies_updates_statistics_only_with_adapt_norm(stage3, adapt_norm):
    stage3.model.trainable = 'homographies'
    stage3.custom_hooks[0]['adapt_norm'] = adapt_norm
    students = record_training(stage3).students
    changed_keys = get_changed_keys(students[0], students[4])
    statistics = {key for key in changed_keys if 'running' in key or 'tracked' in key}
    assert changed_keys - statistics == {HOMOGRAPHIES}
    assert bool(statistics) == adapt_norm
    assert all('aggregator' in key for key in statistics)


def test_init_overrides_only_untrained_homographies(stage3, tmp_path):
    stage3.model.homography_neck = dict(init='identity')
    first = record_training(stage3)
    assert first.students[0][HOMOGRAPHIES].tolist() == [[1, 1, 0, 0]] * 5
    stage3.load_from, stage3.work_dir = str(tmp_path / 'iter_4.pth'), str(tmp_path / 'again')
    assert not get_changed_keys(record_training(stage3).students[0], first.students[4])


@pytest.mark.parametrize('jitter', [None, {}])
def test_pseudo_labels_are_confident_teacher_boxes_on_unaugmented_images(stage3, jitter):
    threshold = 0.3
    stage3.custom_hooks[0].update(score_thr=threshold, color_jitter=jitter)
    pipeline = [dict(type='LoadImageFromFile'), dict(type='PackDetInputs')]
    stage3.target_dataloader.dataset.pipeline = pipeline
    stage3.model.test_cfg.rcnn.score_thr = 0.0
    run = record_training(stage3)
    teacher = MODELS.build(stage3.model).eval()
    teacher.load_state_dict(run.teachers[3])
    target = run.targets[3]

    images = [
        torch.from_numpy(mmcv.imread(s.img_path)).permute(2, 0, 1) for s in target.data_samples
    ]
    unaugmented = teacher.data_preprocessor(dict(inputs=images))['inputs']
    assert torch.allclose(unaugmented, target.inputs, atol=1e-4) == (jitter == {})
    with torch.no_grad():
        results = teacher.predict(unaugmented, copy.deepcopy(target.data_samples), rescale=False)
    for sample, result in zip(target.data_samples, results, strict=True):
        detections = result.pred_instances
        confident = detections.bboxes[detections.scores > threshold]
        assert 0 < len(confident) < len(detections)
        torch.testing.assert_close(sample.gt_instances.bboxes, confident)
    # Loaded images have integer values, and jittered ones do not.
    source = run.sources[3]['inputs'][0]
    assert torch.allclose(source, source.round(), atol=1e-3) == (jitter == {})


def test_hue_jitter_respects_bgr_order():
    red = torch.tensor([0, 0, 255], dtype=torch.uint8).view(3, 1, 1)
    (green,) = BGRJitter(hue=(1 / 3, 1 / 3))([red], torch.device('cpu'))
    assert green.flatten().tolist() == pytest.approx([0, 255, 0], abs=0.01)


def test_pseudo_boxes_homographies_and_target_losses_are_logged(stage3):
    run = record_training(stage3)
    hub = run.runner.message_hub
    counts = [len(sample.gt_instances) for sample in run.targets[3].data_samples]
    assert hub.get_scalar('train/pseudo_boxes').current() == sum(counts) / 2 > 0
    assert hub.get_scalar('train/H4.ly').current() == run.students[4][HOMOGRAPHIES][4, 3].item()
    target_losses = {key for key in run.losses[0] if key.startswith('target.')}
    assert target_losses == {'target.loss_rpn_cls', 'target.loss_cls'}


def test_batches_with_no_pseudo_label_train_normally(stage3):
    stage3.custom_hooks[0]['score_thr'] = 1.0
    run = record_training(stage3)
    assert all(s.gt_instances.bboxes.shape == (0, 4) for t in run.targets for s in t.data_samples)
    assert all(0 < losses['target.loss_cls'] < torch.inf for losses in run.losses)
    assert 'backbone.conv1.weight' in get_changed_keys(run.students[0], run.students[4])


def test_resume_restores_teacher_phase_and_target_order(stage3, tmp_path):
    stage3.default_hooks.checkpoint.interval = 1
    uninterrupted = record_training(stage3)
    stage3.update(resume=True, load_from=str(tmp_path / 'iter_1.pth'))
    resumed = record_training(stage3)
    assert get_changed_keys(uninterrupted.teachers[1], uninterrupted.students[1])
    assert not get_changed_keys(resumed.teachers[0], uninterrupted.teachers[1])
    assert not get_changed_keys(resumed.students[0], uninterrupted.students[1])
    assert get_changed_keys(*resumed.students[:2]) == {HOMOGRAPHIES}
    assert 'backbone.conv1.weight' in get_changed_keys(*resumed.students[1:3])
    paths = [
        [s.img_path for t in r.targets[-3:] for s in t.data_samples]
        for r in (uninterrupted, resumed)
    ]
    assert paths[0] == paths[1]


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        (dict(train_cfg=dict(_delete_=True, by_epoch=True, max_epochs=1)), 'EpochBasedTrainLoop'),
        (dict(load_from=None), 'load_from'),
        (dict(load_from='absent.pth'), 'absent.pth: no such checkpoint'),
        (dict(resume=True), 'has no teacher_state_dict'),
        (dict(target_dataloader=None), 'needs the target images'),
        ({'target_dataloader.dataset.data_root': 'absent'}, 'absent'),
        ({'model.homography_neck.num_homographies': 3}, 'num_homographies'),
        ({'train_dataloader.dataset.metainfo.classes': ('bus',)}, 'Class mismatch'),
        ({'custom_hooks.0.score_thr': 1, 'custom_hooks.0.patience': 0}, 'No pseudo-label above'),
        ({'custom_hooks.0.alpha': 99}, 'alpha must be from 0 to 1'),
    ],
)
def test_invalid_config_is_rejected_before_training(stage3, tmp_path, change, message):
    del stage3.default_hooks.guard  # MeanTeacher registers it.
    stage3.merge_from_dict(change)
    with pytest.raises(GeoShiftError, match=message):
        Runner.from_cfg(stage3).train()
    assert not list(tmp_path.glob('*.pth'))


def test_stage_1_checkpoint_is_rejected(stage3, checkpoints):
    stage3.load_from = checkpoints['source']
    with pytest.raises(GeoShiftError, match='aggregator'):
        Runner.from_cfg(stage3).train()


def test_pseudo_labels_include_masks_for_a_mask_head():
    model = wrap_detector(
        build_zoo_config('mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py'), homography_neck=IDENTITY_MEAN
    )
    hook = MeanTeacher(score_thr=0.0)
    hook.teacher = model.eval()
    meta = dict(img_shape=(64, 96), ori_shape=(128, 192), scale_factor=(0.5, 0.5))
    image = torch.randint(256, (3, 64, 96), dtype=torch.uint8)
    samples = hook._predict_pseudo_labels(
        dict(inputs=[image], data_samples=[DetDataSample(metainfo=meta)])
    )
    labels = samples[0].gt_instances
    assert len(labels)
    assert labels.masks.masks.shape == (len(labels), 64, 96)
    data = model.data_preprocessor(dict(inputs=[image], data_samples=samples))
    assert model.loss(data['inputs'], data['data_samples'])['loss_mask'].isfinite()
