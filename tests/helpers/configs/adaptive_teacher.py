_base_ = ['./mean_teacher.py', '../../../configs/_base_/small_adaptive_teacher.py']
_base_.merge(_base_.adaptive_teacher)

model = dict(type='AdversarialDetector', detector_type='FasterRCNN')
