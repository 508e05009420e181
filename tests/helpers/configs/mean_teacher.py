_base_ = ['./source.py', '../../../configs/_base_/small_mean_teacher.py']

train_dataloader = dict(batch_size=2)
optim_wrapper = _base_.mean_teacher.optim_wrapper
custom_hooks = _base_.mean_teacher.custom_hooks
