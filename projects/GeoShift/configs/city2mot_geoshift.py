# Table 3: Ours.
_base_ = ['./city2kitti_geoshift.py', './_base_/city2mot.py']
_base_.merge(_base_.task)

target_dataloader = _base_.target
custom_hooks = [dict(type='MeanTeacher', target_weight=0.1, homography_only_iters=2000)]
load_from = 'work_dirs/city2mot_aggregator/iter_30000.pth'
