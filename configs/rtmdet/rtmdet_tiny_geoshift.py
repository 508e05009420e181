_base_ = ['./rtmdet_tiny_aggregator.py', '../stages/geoshift.py']
_base_.merge(_base_.stage3)

# A dense head scores lower than an R-CNN.
custom_hooks = [dict(type='MeanTeacher', homography_only_iters=2000, score_thr=0.3)]
load_from = 'work_dirs/rtmdet_tiny_aggregator/iter_30000.pth'
