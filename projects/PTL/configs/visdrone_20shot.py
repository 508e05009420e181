# PTL as published (the supplement's Sec. 2 and Table 1), from 20 images of VisDrone.
_base_ = [
    'mmdet::_base_/models/retinanet_r50_fpn.py',
    'mmdet::_base_/default_runtime.py',
    'mmgeoshift::_base_/ptl_published.py',
]
custom_imports = dict(imports=['mmgeoshift'])

model = dict(
    bbox_head=dict(type='PTLRetinaHead', num_classes=1, feat_channels=32),
    train_cfg=dict(assigner=dict(ignore_iof_thr=0.5)),
)

load = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations', with_bbox=True)]


def build_train_pipeline(long_side, *short_sides):
    scales = [(long_side, side) for side in short_sides]
    return [
        *load,
        dict(type='RandomChoiceResize', scales=scales, keep_ratio=True, backend='pillow'),
        dict(type='FilterAnnotations', min_gt_bbox_wh=(10, 10), keep_empty=False),
        dict(type='RandomFlip', prob=0.5),
        dict(type='PackDetInputs'),
    ]


def build_split(name, pipeline, **options):
    paths = dict(data_root='data/ptl/visdrone', ann_file=f'{name}.json', data_prefix=dict(img=name))
    metainfo = dict(classes=('person',))
    return dict(type='CocoDataset', metainfo=metainfo, pipeline=pipeline, **paths, **options)


train_dataloader = dict(
    batch_size=16,
    num_workers=4,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    dataset=build_split('train', build_train_pipeline(1440, 768, 800, 832, 864)),
)
resize = dict(type='Resize', scale=(1440, 800), keep_ratio=True, backend='pillow')
val_dataloader = test_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=build_split(
        'test', [load[0], resize, load[1], dict(type='PackDetInputs')], test_mode=True
    ),
)
# With no ann_file of its own, it scores whichever dataset the loader reads.
val_evaluator = test_evaluator = dict(type='CocoMetric', metric='bbox')

train_cfg = dict(type='IterBasedTrainLoop', max_iters=6000, val_interval=6000)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
optim_wrapper = dict(optimizer=dict(type='SGD', lr=1e-3, momentum=0.9, weight_decay=1e-4))
param_scheduler = [
    dict(type='LinearLR', by_epoch=False, start_factor=1e-3, end=1000),
    dict(type='MultiStepLR', by_epoch=False, milestones=[5000], gamma=0.1),
]
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=1000))
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)

pool = dict(ann_file='data/ptl/pool.json', images='data/ptl/pool')
ptl = dict(
    _base_.published,
    pool=dict(pool, pipeline=build_train_pipeline(512, 128, 256, 384, 512)),
    shots=20,
    rounds=5,
    per_round=100,
)
