_base_ = ['./faster-rcnn_swin-t_fpn_aggregator.py', '../stages/geoshift.py']
_base_.merge(_base_.stage3)

load_from = 'work_dirs/faster-rcnn_swin-t_fpn_aggregator/iter_30000.pth'
