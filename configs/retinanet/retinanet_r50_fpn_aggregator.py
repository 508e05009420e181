_base_ = ['./retinanet_r50_fpn_source.py', '../stages/aggregator.py']
_base_.merge(_base_.stage2)

model = dict(detector_type='RetinaNet')
load_from = 'work_dirs/retinanet_r50_fpn_source/epoch_12.pth'
