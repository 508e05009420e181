# Control: the stage-1 recipe again on the source, with wide scale jitter and averaged weights.
_base_ = ['./drone_source.py', '../_base_/small_controls.py']

train_pipeline = [*_base_.train_pipeline[:2], _base_.wide.resize, *_base_.train_pipeline[3:]]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
custom_hooks = _base_.wide.custom_hooks
load_from = 'work_dirs/drone_source/iter_900.pth'
