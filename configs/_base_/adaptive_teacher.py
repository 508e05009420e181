# Adaptive Teacher's own settings. Use it on top of a Mean Teacher config. Its result is the
# teacher, so an EMAHook at the teacher's rate supplies the weights that are validated and saved.
adaptive_teacher = dict(
    custom_hooks=[
        dict(type='AdaptiveTeacher', alpha=0.9996),
        dict(type='EMAHook', momentum=0.0004, update_buffers=True),
    ],
    # The discriminator trains from scratch, while the detector is only fine-tuned.
    optim_wrapper=dict(
        paramwise_cfg=dict(
            custom_keys=dict(domain_discriminator=dict(lr_mult=10)), bypass_duplicate=True
        )
    ),
)
