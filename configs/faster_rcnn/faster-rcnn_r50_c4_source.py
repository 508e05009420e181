_base_ = 'mmdet::faster_rcnn/faster-rcnn_r50-caffe_c4-1x_coco.py'
custom_imports = dict(imports=['mmgeoshift'])

# Ignore regions (iscrowd) get no background loss.
model = dict(
    train_cfg=dict(
        rpn=dict(assigner=dict(ignore_iof_thr=0.5)), rcnn=dict(assigner=dict(ignore_iof_thr=0.5))
    )
)
default_hooks = dict(guard=dict(type='GeoShiftGuard'))
