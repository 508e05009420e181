_base_ = 'mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py'
custom_imports = dict(imports=['mmgeoshift'])

default_hooks = dict(guard=dict(type='GeoShiftGuard'))
