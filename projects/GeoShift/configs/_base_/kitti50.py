# Table 2's data, for a city2kitti config to apply with `_base_.merge(_base_.task)`.
# The variable KITTI_FOV chooses the column: 50, 70, 80 or 90.
fov = int('{{$KITTI_FOV:90}}')
narrow, wide = 'data/geoshift/kitti50', f'data/geoshift/kitti{fov}'
task = dict(
    train_dataloader=dict(dataset=dict(data_root=narrow)),
    val_dataloader=dict(dataset=dict(data_root=narrow)),
    val_evaluator=dict(ann_file=f'{narrow}/val.json'),
    test_dataloader=dict(dataset=dict(data_root=wide)),
    test_evaluator=dict(ann_file=f'{wide}/val.json'),
)
target = dict(dataset=dict(data_root=f'{wide}/train'))
