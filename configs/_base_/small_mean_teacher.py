# Mean Teacher with the length and the schedule of the short stage 3.
_base_ = './mean_teacher.py'

mean_teacher = dict(
    param_scheduler=[dict(type='MultiStepLR', by_epoch=False, milestones=[500], gamma=0.1)],
    train_cfg=dict(max_iters=600),
)
