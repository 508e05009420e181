_base_ = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'
custom_imports = dict(imports=['mmgeoshift'])

# Ignore regions (iscrowd) get no background loss.
model = dict(train_cfg=dict(ignore_regions=True))
default_hooks = dict(guard=dict(type='GeoShiftGuard'))
