# The oracle: the stage-1 recipe again, on the target's labels.
_base_ = './viewpoint_source.py'

train_dataloader = dict(
    dataset=dict(ann_file='target_train.json', data_prefix=dict(img='target_train'))
)
load_from = 'work_dirs/viewpoint_source/iter_900.pth'
