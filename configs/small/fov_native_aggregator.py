# Stage 2 with the paper's geometry: whole frames.
_base_ = ['./fov_native_source.py', '../_base_/small_stage2.py']
_base_.merge(_base_.stage2)

model = dict(
    type='GeoShiftDetector',
    detector_type='FasterRCNN',
    homography_neck=dict(num_homographies=5, init='random'),
    trainable='aggregator',
    precision='auto',
    backbone=dict(init_cfg=None),
)
train_pipeline = [s for s in _base_.train_pipeline if s.type not in ('RandomResize', 'RandomCrop')]
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=train_pipeline))
load_from = 'work_dirs/fov_native_source/iter_900.pth'
