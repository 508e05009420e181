# Control: the recommended recipe on the plain detector, which trains on four target crops.
_base_ = ['./fov_source.py', '../stages/views.py']
_base_.merge({k: v for k, v in _base_.views.items() if k not in ('model', 'test_dataloader')})

target_dataloader = dict(batch_size=4, dataset=dict(data_root=f'{_base_.data_root}/target_train'))
optim_wrapper = dict(
    _delete_=True,
    optimizer=dict(type='SGD', lr=_base_.optim_wrapper.optimizer.lr, momentum=0.9),
    clip_grad=_base_.optim_wrapper.clip_grad,
)
param_scheduler = _base_.param_scheduler[:-1]  # The last one is Adam's.
load_from = 'work_dirs/fov_source/iter_900.pth'
