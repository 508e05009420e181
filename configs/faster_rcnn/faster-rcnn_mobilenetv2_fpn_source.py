_base_ = './faster-rcnn_r50_fpn_source.py'

weights = dict(type='Pretrained', checkpoint='open-mmlab://mmdet/mobilenet_v2')
model = dict(
    backbone=dict(_delete_=True, type='MobileNetV2', norm_eval=True, init_cfg=weights),
    neck=dict(in_channels=[24, 32, 96, 1280]),
)
