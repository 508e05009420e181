_base_ = ['./fcos_r50_fpn_aggregator.py', '../stages/geoshift.py']

globals().update(_base_.stage3)
custom_hooks[0].update(score_thr=0.3)  # A dense head scores lower than an R-CNN.
load_from = 'work_dirs/fcos_r50_fpn_aggregator/iter_30000.pth'
