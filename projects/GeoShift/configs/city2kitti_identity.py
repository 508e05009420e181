# Fig. 8: stage 3 starts from identity homographies.
_base_ = './city2kitti_geoshift.py'

model = dict(homography_neck=dict(init='identity'))
