# The paper's Ours-h: stage 3 in which only the homographies learn.
_base_ = './fov_geoshift.py'

model = dict(trainable='homographies')
