# Stage 2: the aggregator learns under random homographies, with the detector frozen.
_base_ = ['./viewpoint_source.py', '../_base_/small_stage2.py']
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
train_dataloader = dict(batch_size=2)  # half of fov's, to save time
load_from = 'work_dirs/viewpoint_source/iter_900.pth'
