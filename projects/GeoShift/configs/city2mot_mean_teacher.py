# Table 3: MT.
_base_ = ['./city2kitti_mean_teacher.py', './_base_/city2mot.py']
_base_.merge(_base_.task)

target_dataloader = _base_.target
custom_hooks = [dict(type='MeanTeacher', target_weight=0.1)]
load_from = 'work_dirs/city2mot_source/iter_24000.pth'
