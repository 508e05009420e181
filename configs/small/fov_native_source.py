# Stage 1 with the paper's geometry: KITTI's frames keep every pixel, in both domains.
_base_ = './fov_source.py'

train_pipeline = _base_.train_pipeline
train_pipeline[2].scale = (1242, 375)
test_pipeline = _base_.test_pipeline
test_pipeline[1].scale = (1242, 375)
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
