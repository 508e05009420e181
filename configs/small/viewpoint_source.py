# Stage 1: people at eye level. The target is a camera mounted high above them.
_base_ = '../_base_/small_faster_rcnn.py'

import os  # noqa: E402  (above _base_, mmengine would read this file as a lazy config)

data_root = os.path.join(os.environ.get('MMGEOSHIFT_DATA', 'data'), 'viewpoint')
classes = ('person',)


def build_split(name):
    paths = dict(data_root=data_root, ann_file=f'{name}.json', data_prefix=dict(img=name))
    return dict(dataset=dict(metainfo=dict(classes=classes), **paths))


model = dict(roi_head=dict(bbox_head=dict(num_classes=len(classes))))
train_dataloader = build_split('source_train')
val_dataloader = build_split('source_val')
val_evaluator = dict(ann_file=f'{data_root}/source_val.json')
# Only testing reads the target's labels.
test_dataloader = build_split('target_val')
test_evaluator = dict(ann_file=f'{data_root}/target_val.json')
