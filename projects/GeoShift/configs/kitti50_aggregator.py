# Stage 2 for Table 2.
_base_ = ['./city2kitti_aggregator.py', './_base_/kitti50.py']
_base_.merge(_base_.task)

load_from = 'work_dirs/kitti50_source/iter_24000.pth'
