# Mean Teacher on a plain detector, with the loop, the SGD and the schedule of GeoShift's stage 3.
_base_ = ['./stage2.py', './stage3.py']

mean_teacher = dict(
    _base_.stage2,
    optim_wrapper=dict(
        _base_.stage2.optim_wrapper,
        optimizer=dict(_base_.stage2.optim_wrapper.optimizer, lr=1e-3),
    ),
    param_scheduler=_base_.stage3.param_scheduler,
    custom_hooks=[dict(type='MeanTeacher')],
)
