# Stage 2: the aggregator learns under random homographies, with the detector frozen.
_base_ = ['./fov_source.py', '../_base_/small_stage2.py']
_base_.merge(_base_.stage2)

model = dict(
    type='GeoShiftDetector',
    detector_type='FasterRCNN',
    homography_neck=dict(
        type='HomographyNeck',
        num_homographies=5,
        init='random',
        aggregator=dict(type='ConvAggregator'),
    ),
    trainable='aggregator',
    precision='auto',
    backbone=dict(init_cfg=None),
)
load_from = 'work_dirs/fov_source/iter_900.pth'
