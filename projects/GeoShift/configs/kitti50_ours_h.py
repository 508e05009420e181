# Table 2: Ours-h.
_base_ = ['./city2kitti_ours_h.py', './_base_/kitti50.py']
_base_.merge(_base_.task)

target_dataloader = _base_.target
load_from = 'work_dirs/kitti50_aggregator/iter_30000.pth'
work_dir = f'work_dirs/kitti50to{_base_.fov}_ours_h'
