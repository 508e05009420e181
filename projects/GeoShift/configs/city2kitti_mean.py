# Table A.1. This aggregator has no weights, so there is no stage 2.
_base_ = './city2kitti_geoshift.py'

model = dict(homography_neck=dict(aggregator=dict(type='MeanAggregator')))
load_from = 'work_dirs/city2kitti_source/iter_24000.pth'
