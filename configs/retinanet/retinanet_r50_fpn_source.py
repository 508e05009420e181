_base_ = 'mmdet::retinanet/retinanet_r50_fpn_1x_coco.py'
custom_imports = dict(imports=['mmgeoshift'])

# Ignore regions (iscrowd) get no background loss.
model = dict(train_cfg=dict(assigner=dict(ignore_iof_thr=0.5)))
default_hooks = dict(guard=dict(type='GeoShiftGuard'))
