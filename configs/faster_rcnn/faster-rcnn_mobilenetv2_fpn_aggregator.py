_base_ = ['./faster-rcnn_mobilenetv2_fpn_source.py', '../stages/aggregator.py']
_base_.merge(_base_.stage2)

model = dict(detector_type='FasterRCNN')
load_from = 'work_dirs/faster-rcnn_mobilenetv2_fpn_source/epoch_12.pth'
