# Stage 2 for Table 3.
_base_ = ['./city2kitti_aggregator.py', './_base_/city2mot.py']
_base_.merge(_base_.task)

load_from = 'work_dirs/city2mot_source/iter_24000.pth'
