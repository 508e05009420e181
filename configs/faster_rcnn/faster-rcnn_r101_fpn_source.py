_base_ = './faster-rcnn_r50_fpn_source.py'

model = dict(backbone=dict(depth=101, init_cfg=dict(checkpoint='torchvision://resnet101')))
