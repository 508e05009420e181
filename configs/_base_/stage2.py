# Stage 2 with the paper's settings: the aggregator learns under random homographies, with the
# detector frozen. Two bases cannot share a key, so these are nested in `stage2`.
stage2 = dict(
    optim_wrapper=dict(
        _delete_=True,
        type='OptimWrapper',
        optimizer=dict(type='SGD', lr=1e-4, momentum=0.9, weight_decay=1e-4),
    ),
    param_scheduler=[],
    train_cfg=dict(_delete_=True, type='IterBasedTrainLoop', max_iters=30000, val_interval=2000),
    default_hooks=dict(
        checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=2000),
        logger=dict(type='LoggerHook', log_metric_by_epoch=False),
        guard=dict(type='GeoShiftGuard'),
        exact_resume=dict(type='ExactResume'),
    ),
    log_processor=dict(by_epoch=False, mean_pattern='.*(loss|time|grad_norm|pseudo_boxes).*'),
)
