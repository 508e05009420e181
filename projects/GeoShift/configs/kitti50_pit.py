# Table 2: FR+PIT.
_base_ = ['./city2kitti_pit.py', './_base_/kitti50.py']
_base_.merge(_base_.task)

_base_.test_dataloader.dataset.pipeline[1].update(fov_x=_base_.fov)
