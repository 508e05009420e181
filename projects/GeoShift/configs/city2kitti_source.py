# Stage 1, and the row FR of Table 1: Faster R-CNN R50-C4 on the cars of Cityscapes.
_base_ = ['mmdet::_base_/models/faster-rcnn_r50-caffe-c4.py', 'mmdet::_base_/default_runtime.py']
custom_imports = dict(imports=['mmgeoshift'])

# Detectron2, which the paper used, does not pad for C4, and matches every box to its best anchor.
model = dict(
    data_preprocessor=dict(pad_size_divisor=1),
    roi_head=dict(bbox_head=dict(num_classes=1)),
    train_cfg=dict(
        rpn=dict(assigner=dict(min_pos_iou=1e-6, ignore_iof_thr=0.5)),
        rcnn=dict(assigner=dict(ignore_iof_thr=0.5)),
    ),
)

load = dict(type='LoadImageFromFile')
boxes = dict(type='LoadAnnotations', with_bbox=True)
crop = dict(
    type='RandomCrop', crop_type='relative_range', crop_size=(0.3, 0.3), allow_negative_crop=True
)
resize = dict(type='Resize', scale=(1333, 800), keep_ratio=True, backend='pillow')
flip = dict(type='RandomFlip', prob=0.5)
pack = dict(type='PackDetInputs')
uncropped = [load, boxes, resize, flip, pack]  # Only stage 1 crops.


def build_split(data, name, pipeline, **options):
    paths = dict(data_root=data, ann_file=f'{name}.json', data_prefix=dict(img=name))
    metainfo = dict(classes=('car',))
    return dict(type='CocoDataset', metainfo=metainfo, pipeline=pipeline, **paths, **options)


def build_evaluation(data):
    dataset = build_split(data, 'val', [load, resize, boxes, pack], test_mode=True)
    sampler = dict(type='DefaultSampler', shuffle=False)
    loader = dict(batch_size=1, num_workers=2, sampler=sampler, dataset=dataset)
    return loader, dict(type='CocoMetric', ann_file=f'{data}/val.json', metric='bbox')


train_dataloader = dict(
    batch_size=8,
    num_workers=4,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    dataset=build_split(
        'data/geoshift/cityscapes',
        'train',
        [load, boxes, crop, resize, flip, pack],
        filter_cfg=dict(filter_empty_gt=True),
    ),
)
val_dataloader, val_evaluator = build_evaluation('data/geoshift/cityscapes')
# Only testing reads the target's labels.
test_dataloader, test_evaluator = build_evaluation('data/geoshift/kitti90')

train_cfg = dict(type='IterBasedTrainLoop', max_iters=24000, val_interval=2000)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
optim_wrapper = dict(
    type='OptimWrapper', optimizer=dict(type='SGD', lr=0.01, momentum=0.9, weight_decay=1e-4)
)
param_scheduler = [
    dict(type='LinearLR', by_epoch=False, start_factor=1e-3, end=1000),
    dict(type='MultiStepLR', by_epoch=False, milestones=[18000], gamma=0.1),
]
default_hooks = dict(
    checkpoint=dict(by_epoch=False, interval=2000, max_keep_ckpts=2),
    logger=dict(log_metric_by_epoch=False),
    guard=dict(type='GeoShiftGuard'),
)
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
