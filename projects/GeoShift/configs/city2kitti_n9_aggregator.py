# Stage 2 for Table 1.
_base_ = './city2kitti_aggregator.py'

model = dict(homography_neck=dict(num_homographies=9))
