# Control: test a checkpoint of the plain detector at three scales, within adapt's default budget.
_base_ = ['./viewpoint_source.py', '../_base_/small_controls.py']

model = dict(
    type='MultiViewDetector',
    detector_type='FasterRCNN',
    views=_base_.multi_scale.views,
    object_size=64,  # the source's median, at stage 1's test size
)
test_pipeline = [_base_.test_pipeline[0], _base_.multi_scale.resize, *_base_.test_pipeline[2:]]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
