# Stage 3, with the paper's settings for a change of field of view: the row Ours of Table A.1.
_base_ = ['./city2kitti_aggregator.py', 'mmgeoshift::stages/geoshift.py']
_base_.merge(_base_.stage3)

target_dataloader = dict(dataset=dict(data_root='data/geoshift/kitti90/train'))
custom_hooks = [dict(type='MeanTeacher', target_weight=0.01, homography_only_iters=10000)]
load_from = 'work_dirs/city2kitti_aggregator/iter_30000.pth'
