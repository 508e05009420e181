# The fov task's stage 1 with a dense, anchor-free head.
_base_ = 'fov_source.py'

model = dict(
    _delete_=True,
    type='FCOS',
    data_preprocessor=_base_.model.data_preprocessor,
    backbone=_base_.model.backbone,
    neck=_base_.model.neck,
    bbox_head=dict(
        type='FCOSHead',
        num_classes=len(_base_.classes),
        in_channels=64,
        feat_channels=64,
        stacked_convs=2,
        strides=[8, 16, 32],
        regress_ranges=[(-1, 64), (64, 128), (128, 1e8)],
        norm_on_bbox=True,
        center_sampling=True,
        centerness_on_reg=True,
        loss_bbox=dict(type='GIoULoss'),
    ),
    train_cfg=dict(ignore_regions=True),
    test_cfg=dict(_base_.model.test_cfg.rcnn, nms_pre=300),
)
