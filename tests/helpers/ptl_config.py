"""A PTL config that trains in seconds on the ``data`` fixture."""

import torch

CONFIG = """
_base_ = 'mmgeoshift::small/ptl_20shot.py'
model = dict(
    backbone=dict(base_channels=8, stem_channels=8, init_cfg=None, frozen_stages=-1),
    neck=dict(in_channels=[16, 32, 64], out_channels=8),
    bbox_head=dict(in_channels=8, feat_channels=8, anchor_generator=dict(scales=[1, 2, 4])),
    test_cfg=dict(score_thr=0, nms_pre=10),
)
pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    dict(type='RandomResize', scale=(160, 64), ratio_range=(0.8, 1.2), keep_ratio=True),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackDetInputs'),
]
real = dict(data_root={data!r}, ann_file='source_train.json', data_prefix=dict(img='source_train'))
train_dataloader = dict(batch_size=2, dataset=dict(real, pipeline=pipeline))
resize = dict(type='Resize', scale=(160, 64), keep_ratio=True)
test_dataset = dict(real, pipeline=[pipeline[0], resize, pipeline[-1]])
val_dataloader = test_dataloader = dict(dataset=test_dataset)
pool = {data!r} + '/source_val'
train_cfg = dict(max_iters=2)
param_scheduler = [dict(type='CosineAnnealingLR', by_epoch=False)]
ptl = dict(
    pool=dict(ann_file=pool + '.json', images=pool, pipeline=None),
    method='ptl',
    shots=3,
    rounds=2,
    per_round=2,
    round_share=1,
    pretrain_share=None,
    gap=dict(scales=[96, 160]),
    translation=dict(size=24, channels=2, blocks=1, epochs=1, batch_size=4, warm_epochs=1),
)
"""


def write_ptl_config(directory, data):
    (directory / 'ptl.py').write_text(CONFIG.format(data=str(data)))
    return directory / 'ptl.py'


def load_weights(path):
    return torch.load(path, weights_only=True)['state_dict']
