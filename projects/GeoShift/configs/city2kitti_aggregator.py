# Stage 2, with five homographies.
_base_ = ['./city2kitti_source.py', 'mmgeoshift::stages/aggregator.py']
_base_.merge(_base_.stage2)

model = dict(detector_type='FasterRCNN', roi_head=dict(shared_head=dict(init_cfg=None)))
train_dataloader = dict(dataset=dict(pipeline=_base_.uncropped))
load_from = 'work_dirs/city2kitti_source/iter_24000.pth'
