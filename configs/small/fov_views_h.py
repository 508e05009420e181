# One homography learns alone, from the identity.
_base_ = './fov_views.py'

model = dict(trainable='homographies', homography_neck=dict(init='identity', num_homographies=1))
optim_wrapper = dict(optimizer=dict(adam_lr=0.04))
train_cfg = dict(max_iters=200)
