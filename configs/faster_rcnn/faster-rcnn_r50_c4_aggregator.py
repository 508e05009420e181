_base_ = ['./faster-rcnn_r50_c4_source.py', '../stages/aggregator.py']
_base_.merge(_base_.stage2)

model = dict(detector_type='FasterRCNN')
load_from = 'work_dirs/faster-rcnn_r50_c4_source/epoch_12.pth'
