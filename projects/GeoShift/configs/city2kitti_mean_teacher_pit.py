# Table 1: MT+PIT. The target takes the angle of the test pipeline.
_base_ = ['./city2kitti_pit.py', './_base_/mean_teacher.py']
_base_.merge(_base_.mean_teacher)

train_dataloader = dict(dataset=dict(pipeline=_base_.uncropped))
load_from = 'work_dirs/city2kitti_pit/iter_24000.pth'
