# Stage 3 with the paper's settings: Adam on the homographies and SGD on the rest. Use it on top of
# a stage-2 config, which already counts in iterations.
stage3 = dict(
    optim_wrapper=dict(
        _delete_=True,
        type='OptimWrapper',
        optimizer=dict(type='AdamSGD', lr=1e-3, momentum=0.9, weight_decay=1e-4, adam_lr=1e-3),
        paramwise_cfg=dict(
            custom_keys={'homography_neck.homographies': dict(optimizer='adam')},
            bypass_duplicate=True,
        ),
    ),
    param_scheduler=[dict(type='MultiStepLR', by_epoch=False, milestones=[10000], gamma=0.1)],
)
# For several processes: most parameters get no gradient during homography_only_iters.
find_unused_parameters = True
