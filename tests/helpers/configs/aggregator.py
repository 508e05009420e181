_base_ = ['./source.py', '../../../configs/_base_/small_stage2.py']

model = dict(
    type='GeoShiftDetector',
    detector_type='FasterRCNN',
    trainable='aggregator',
    backbone=dict(norm_eval=True),
)
optim_wrapper = _base_.stage2.optim_wrapper
param_scheduler = _base_.stage2.param_scheduler
train_cfg = _base_.stage2.train_cfg
