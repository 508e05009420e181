# Table 3: AT.
_base_ = ['./city2kitti_adaptive_teacher.py', './_base_/city2mot.py']
_base_.merge(_base_.task)

target_dataloader = _base_.target
load_from = 'work_dirs/city2mot_source/iter_24000.pth'
