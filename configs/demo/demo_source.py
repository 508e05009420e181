# The detector of `mmgeoshift demo`: a narrow ResNet-18 from scratch, so nothing is downloaded.
# The command renders the data and supplies `data_root`.
_base_ = '../_base_/small_faster_rcnn.py'

classes = ('car',)


def build_split(name):
    paths = dict(ann_file=f'{name}.json', data_prefix=dict(img=name))
    return dict(metainfo=dict(classes=classes), **paths)


model = dict(
    backbone=dict(
        base_channels=16,
        stem_channels=16,
        out_indices=(1, 2),
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        frozen_stages=-1,
        norm_eval=False,
        init_cfg=None,
    ),
    neck=dict(in_channels=[32, 64], out_channels=32, num_outs=2),
    rpn_head=dict(in_channels=32, feat_channels=32, anchor_generator=dict(strides=[8, 16])),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=32, featmap_strides=[8, 16]),
        bbox_head=dict(in_channels=32, fc_out_channels=128, num_classes=len(classes)),
    ),
    train_cfg=dict(rpn_proposal=dict(max_per_img=100), rcnn=dict(sampler=dict(num=64))),
    test_cfg=dict(rpn=dict(max_per_img=100)),
)

train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackDetInputs'),
]
test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(320, 128), keep_ratio=True),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(type='PackDetInputs'),
]
train_dataloader = dict(dataset=dict(build_split('source_train'), pipeline=train_pipeline))
test_dataloader = dict(dataset=dict(build_split('target_val'), pipeline=test_pipeline))
val_dataloader = val_evaluator = val_cfg = None

train_cfg = dict(max_iters=700)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
param_scheduler = [dict(type='CosineAnnealingLR', by_epoch=False)]
