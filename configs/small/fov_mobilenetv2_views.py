_base_ = ['./fov_mobilenetv2.py', '../stages/views.py']
_base_.merge(_base_.views)

model = dict(detector_type='FasterRCNN', homography_neck=dict(base_size=(640, 384)))
target_dataloader = dict(dataset=dict(data_root=f'{_base_.data_root}/target_train'))
load_from = 'work_dirs/fov_mobilenetv2/iter_900.pth'
