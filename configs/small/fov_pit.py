# Baseline: the stage-1 recipe again on PIT-corrected images. It needs both fields of view.
_base_ = './fov_source.py'


def insert_pit(pipeline, index, fov):
    keys = ('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor', 'pit_fov')
    transforms = [
        *pipeline[:index],
        dict(type='PITCorrection', fov_x=fov),
        *pipeline[index:-1],
        dict(type='PackDetInputs', meta_keys=keys),
    ]
    return dict(dataset=dict(pipeline=transforms))


model = dict(type='PITDetector', detector_type='FasterRCNN')
train_dataloader = insert_pit(_base_.train_pipeline, 2, fov=50)
val_dataloader = insert_pit(_base_.test_pipeline, 1, fov=50)
test_dataloader = insert_pit(_base_.test_pipeline, 1, fov=90)
load_from = 'work_dirs/fov_source/iter_900.pth'
