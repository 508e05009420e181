# Stage 3 with the paper's geometry, and its lambda for a change in the field of view.
_base_ = ['./fov_native_aggregator.py', '../_base_/small_stage3.py']
_base_.merge(_base_.stage3)

model = dict(trainable='all')
train_dataloader = dict(batch_size=1)
target_dataloader = dict(dataset=dict(data_root=f'{_base_.data_root}/target_train'))
custom_hooks = [dict(type='MeanTeacher', homography_only_iters=200, target_weight=0.01)]
load_from = 'work_dirs/fov_native_aggregator/iter_400.pth'
