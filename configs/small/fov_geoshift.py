# Stage 3: Mean Teacher on two source and two unlabelled target images per iteration.
_base_ = ['./fov_aggregator.py', '../_base_/small_stage3.py']
_base_.merge(_base_.stage3)

model = dict(trainable='all')
train_dataloader = dict(batch_size=2)
target_dataloader = dict(dataset=dict(data_root=f'{_base_.data_root}/target_train'))
load_from = 'work_dirs/fov_aggregator/iter_400.pth'
