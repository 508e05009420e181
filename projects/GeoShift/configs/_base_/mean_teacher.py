# The baseline with stage 3's data and loss weights, applied with `_base_.merge`.
_base_ = 'mmgeoshift::_base_/mean_teacher.py'

mean_teacher = dict(
    train_dataloader=dict(batch_size=2),
    target_dataloader=dict(dataset=dict(data_root='data/geoshift/kitti90/train')),
    custom_hooks=[dict(type='MeanTeacher', target_weight=0.01)],
)
