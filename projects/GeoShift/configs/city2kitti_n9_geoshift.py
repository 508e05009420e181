# Table 1: Ours.
_base_ = './city2kitti_geoshift.py'

model = dict(homography_neck=dict(num_homographies=9))
load_from = 'work_dirs/city2kitti_n9_aggregator/iter_30000.pth'
