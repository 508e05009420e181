# Adaptive Teacher for a short run, in which a teacher with alpha=0.9996 would barely change.
_base_ = './adaptive_teacher.py'

adaptive_teacher = dict(
    custom_hooks=[
        dict(type='AdaptiveTeacher', alpha=0.99),
        dict(type='EMAHook', momentum=0.01, update_buffers=True),
    ]
)
