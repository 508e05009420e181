# The fov task's stage 1 on MobileNetV2.
_base_ = './fov_source.py'

weights = dict(type='Pretrained', checkpoint='hf://timm/mobilenetv2_100.ra_in1k')
backbone = dict(type='MobileNetV2', out_indices=(2, 4, 6), frozen_stages=1, norm_eval=True)
model = dict(
    backbone=dict(backbone, _delete_=True, init_cfg=weights), neck=dict(in_channels=[32, 96, 320])
)
