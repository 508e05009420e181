# Stage 3: Mean Teacher on one source image and one unlabelled target image per iteration.
# The frames are larger than fov's, so the batch is halved and the schedule is shorter.
_base_ = ['./viewpoint_aggregator.py', '../_base_/small_stage3.py']
_base_.merge(_base_.stage3)

model = dict(trainable='all')
train_dataloader = dict(batch_size=1)
target_dataloader = dict(dataset=dict(data_root=f'{_base_.data_root}/target_train'))
param_scheduler = [dict(type='MultiStepLR', by_epoch=False, milestones=[400], gamma=0.1)]
train_cfg = dict(max_iters=500)
custom_hooks = [dict(type='MeanTeacher', homography_only_iters=100)]
load_from = 'work_dirs/viewpoint_aggregator/iter_400.pth'
