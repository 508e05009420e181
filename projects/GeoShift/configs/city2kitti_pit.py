# Table 1: FR+PIT. Stage 1 on corrected images, which needs both fields of view.
_base_ = './city2kitti_source.py'

keys = ('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor', 'pit_fov')


def insert_pit(pipeline, index, fov):
    loading, rest = pipeline[:index], pipeline[index:-1]
    pit = dict(type='PITCorrection', fov_x=fov)
    return [*loading, pit, *rest, dict(type='PackDetInputs', meta_keys=keys)]


def build_dataloader(base, index, fov):
    return dict(dataset=dict(pipeline=insert_pit(base.dataset.pipeline, index, fov)))


model = dict(type='PITDetector', detector_type='FasterRCNN')
train_dataloader = build_dataloader(_base_.train_dataloader, 2, fov=50)
val_dataloader = build_dataloader(_base_.val_dataloader, 1, fov=50)
test_dataloader = build_dataloader(_base_.test_dataloader, 1, fov=90)
uncropped = insert_pit(_base_.uncropped, 2, fov=50)
