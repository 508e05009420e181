# Baseline: Adaptive Teacher, on Mean Teacher's schedule.
_base_ = ['./viewpoint_mean_teacher.py', '../_base_/small_adaptive_teacher.py']
_base_.merge(_base_.adaptive_teacher)

model = dict(type='AdversarialDetector', detector_type='FasterRCNN')
