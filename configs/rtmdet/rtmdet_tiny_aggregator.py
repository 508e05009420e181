_base_ = ['./rtmdet_tiny_source.py', '../stages/aggregator.py']
_base_.merge(_base_.stage2)

model = dict(detector_type='RTMDet')
load_from = 'work_dirs/rtmdet_tiny_source/epoch_300.pth'
