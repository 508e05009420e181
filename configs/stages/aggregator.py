# Turns a stage-1 config into stage 2. That config adds model.detector_type and load_from.
# Two bases cannot share a key, so a config applies these with `_base_.merge(_base_.stage2)`.
_base_ = '../_base_/stage2.py'

stage2 = dict(
    model=dict(
        type='GeoShiftDetector',
        homography_neck=dict(num_homographies=5, aggregator=dict(type='ConvAggregator')),
        trainable='aggregator',
        backbone=dict(init_cfg=None),
    ),
    train_dataloader=dict(batch_size=8, sampler=dict(type='InfiniteSampler')),
    custom_hooks=[],  # Stage 1's, such as RTMDet's, count epochs.
)
