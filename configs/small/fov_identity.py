# Stage 3 from identity homographies (Fig. 8).
_base_ = './fov_geoshift.py'

model = dict(homography_neck=dict(init='identity'))
