# Turns a stage-2 config into stage 3. That config adds load_from, and applies these settings
# with `_base_.merge(_base_.stage3)`. The hook has the paper's settings for a new viewpoint.
_base_ = '../_base_/stage3.py'

stage3 = dict(
    model=dict(trainable='all'),
    train_dataloader=dict(batch_size=2),
    target_dataloader=dict(dataset=dict(data_root='data/target')),
    custom_hooks=[dict(type='MeanTeacher', homography_only_iters=2000)],
)
