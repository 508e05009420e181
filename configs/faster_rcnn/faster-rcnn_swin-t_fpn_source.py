_base_ = './faster-rcnn_r50_fpn_source.py'

release = 'https://github.com/SwinTransformer/storage/releases/download/v1.0.0'
weights = dict(type='Pretrained', checkpoint=f'{release}/swin_tiny_patch4_window7_224.pth')
# The class's defaults are Swin-T's.
model = dict(
    backbone=dict(_delete_=True, type='SwinTransformer', convert_weights=True, init_cfg=weights),
    neck=dict(in_channels=[96, 192, 384, 768]),
)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type='AdamW', lr=1e-4, weight_decay=0.05),
    paramwise_cfg=dict(
        norm_decay_mult=0, custom_keys=dict(relative_position_bias_table=dict(decay_mult=0))
    ),
)
