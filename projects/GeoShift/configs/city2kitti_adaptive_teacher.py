# Table 1: AT, with its own settings on Mean Teacher's schedule.
_base_ = ['./city2kitti_mean_teacher.py', 'mmgeoshift::_base_/adaptive_teacher.py']
_base_.merge(_base_.adaptive_teacher)

model = dict(type='AdversarialDetector', detector_type='FasterRCNN')
