# Adapts a trained detector in one run, from searched views. A config applies these settings with
# `_base_.merge(_base_.views)`, and adds model.detector_type, model.homography_neck.base_size,
# load_from and the target directory.
_base_ = ['../_base_/stage2.py', '../_base_/stage3.py']

views = dict(
    _base_.stage2,
    model=dict(
        type='GeoShiftDetector',
        homography_neck=dict(
            init='search', num_homographies=2, budget=5, aggregator=dict(type='MeanAggregator')
        ),
        precision='auto',
        backbone=dict(init_cfg=None),
    ),
    train_dataloader=dict(batch_size=4, sampler=dict(type='InfiniteSampler')),
    target_dataloader=dict(batch_size=1, dataset=dict(data_root='data/target')),
    # The neck resizes, so that its views are sampled from the full-resolution frame.
    test_dataloader=dict(
        dataset=dict(
            pipeline=[
                dict(type='LoadImageFromFile'),
                dict(type='LoadAnnotations', with_bbox=True),
                dict(type='PackDetInputs'),
            ]
        )
    ),
    # The views are the new camera's, so a validation set of the old one would mislead.
    val_dataloader=None,
    val_cfg=None,
    val_evaluator=None,
    train_cfg=dict(_base_.stage2.train_cfg, max_iters=500),
    optim_wrapper=dict(
        _base_.stage3.optim_wrapper,
        optimizer=dict(_base_.stage3.optim_wrapper.optimizer, lr=0.01, adam_lr=0.01),
        clip_grad=dict(max_norm=35),
    ),
    param_scheduler=[
        dict(type='LinearLR', by_epoch=False, start_factor=0.1, end=20),
        dict(type='CosineAnnealingLR', by_epoch=False),
        dict(type='CosineAnnealingParamScheduler', param_name='adam_lr', by_epoch=False),
    ],
    custom_hooks=[
        dict(
            type='MeanTeacher',
            labeller=dict(type='MultiViewLabeller'),
            score_thr=(0.15, 0.85),
            target_weight=0.3,
            target_losses=['loss'],
            color_jitter={},
            source_zoom_range=(0.5, 2.0),
        )
    ],
)
