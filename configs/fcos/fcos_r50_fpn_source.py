_base_ = 'mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py'
custom_imports = dict(imports=['mmgeoshift'])

# Ignore regions (iscrowd) get no background loss.
model = dict(train_cfg=dict(ignore_regions=True))
default_hooks = dict(guard=dict(type='GeoShiftGuard'))
