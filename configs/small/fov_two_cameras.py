# Three homographies learn alone, on frames that mix both cameras. It is run with and without
# model.homography_neck.conditioned by tools/benchmarks/conditioning.py, which makes that dataset.
_base_ = './fov_ours_h.py'

model = dict(
    homography_neck=dict(
        num_homographies=3,
        init=[[1, 1, 0, 0], [1.2, 1.2, 0, 0], [1.5, 1.5, 0, 0]],
        aggregator=dict(type='MeanAggregator'),
    )
)
train_dataloader = dict(batch_size=1)
train_cfg = dict(max_iters=150)
val_cfg = val_dataloader = val_evaluator = None
load_from = 'work_dirs/fov_source/iter_900.pth'
