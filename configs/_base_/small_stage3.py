# Stage 3 in 600 iterations. adam_lr is ten times the paper's, or the views would barely change.
_base_ = './stage3.py'

stage3 = dict(
    optim_wrapper=dict(optimizer=dict(adam_lr=1e-2)),
    param_scheduler=[dict(type='MultiStepLR', by_epoch=False, milestones=[500], gamma=0.1)],
    train_cfg=dict(max_iters=600),
    custom_hooks=[dict(type='MeanTeacher', homography_only_iters=200)],
)
