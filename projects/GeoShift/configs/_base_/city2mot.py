# Table 3's data, for a city2kitti config to apply with `_base_.merge(_base_.task)`.
people = dict(metainfo=dict(classes=('person',)))
task = dict(
    train_dataloader=dict(dataset=people),
    val_dataloader=dict(dataset=people),
    test_dataloader=dict(dataset=dict(people, data_root='data/geoshift/mot20')),
    test_evaluator=dict(ann_file='data/geoshift/mot20/val.json'),
)
target = dict(dataset=dict(data_root='data/geoshift/mot20/train'))
