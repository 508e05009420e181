# Stage 1, and the row FR of Table 2.
_base_ = ['./city2kitti_source.py', './_base_/kitti50.py']
_base_.merge(_base_.task)
