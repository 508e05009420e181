# Table A.1.
_base_ = './city2kitti_mean.py'

model = dict(homography_neck=dict(aggregator=dict(type='SumAggregator')))
