# PTL on two CPU cores: 20 photographs of cars, and a pool of rendered ones.
_base_ = './fov_retinanet.py'

import os  # noqa: E402  (above _base_, mmengine would read this file as a lazy config)

model = dict(bbox_head=dict(type='PTLRetinaHead', feat_channels=32))

load = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations', with_bbox=True)]
augment = [
    dict(type='RandomCrop', crop_size=(320, 192), allow_negative_crop=True),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PhotoMetricDistortion'),
    dict(type='PackDetInputs'),
]
resize = dict(type='RandomResize', scale=(640, 384), ratio_range=(0.8, 1.25), keep_ratio=True)
train_dataloader = dict(
    dataset=dict(
        ann_file='target_train.json',
        data_prefix=dict(img='target_train'),
        pipeline=[*load, resize, *augment],
    )
)
# These labels are used only for the report, never for model selection.
val_dataloader = _base_.test_dataloader
val_evaluator = _base_.test_evaluator
train_cfg = dict(max_iters=500)
param_scheduler = [
    dict(type='LinearLR', by_epoch=False, start_factor=0.04, end=50),
    dict(type='CosineAnnealingLR', by_epoch=False, begin=50),
]

pool = os.path.join(os.environ.get('MMGEOSHIFT_DATA', 'data'), 'virtual', 'pool')
scales = [(512, side) for side in (128, 256, 384, 512)]
pool_resize = dict(type='RandomChoiceResize', scales=scales, keep_ratio=True)
ptl = dict(
    pool=dict(ann_file=f'{pool}.json', images=pool, pipeline=[*load, pool_resize, *augment]),
    shots=20,
    per_round=20,  # for method='ptl'
)
