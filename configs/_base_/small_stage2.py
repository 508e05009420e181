# Stage 2 in 400 iterations. AdamW replaces the paper's SGD at 1e-4, which is too slow for so few.
_base_ = './stage2.py'

stage2 = dict(
    optim_wrapper=dict(optimizer=dict(_delete_=True, type='AdamW', lr=1e-3, weight_decay=0.01)),
    param_scheduler=[dict(type='CosineAnnealingLR', by_epoch=False)],
    train_cfg=dict(max_iters=400),
    default_hooks=dict(checkpoint=dict(interval=200)),
)
