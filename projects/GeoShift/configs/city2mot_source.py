# Stage 1, and the row FR of Table 3.
_base_ = ['./city2kitti_source.py', './_base_/city2mot.py']
_base_.merge(_base_.task)
