# Baseline: Mean Teacher on the plain detector, with two source and two target images per iteration.
_base_ = ['./fov_source.py', '../_base_/small_mean_teacher.py']

train_dataloader = dict(batch_size=2)
target_dataloader = dict(dataset=dict(data_root=f'{_base_.data_root}/target_train'))
optim_wrapper = _base_.mean_teacher.optim_wrapper
param_scheduler = _base_.mean_teacher.param_scheduler
train_cfg = _base_.mean_teacher.train_cfg
custom_hooks = _base_.mean_teacher.custom_hooks
load_from = 'work_dirs/fov_source/iter_900.pth'
