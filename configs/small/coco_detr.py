# The zoo's DETR at the small tasks' test size, for the checkpoint of tools/convert_detr.py.
_base_ = 'mmdet::detr/detr_r50_8xb2-150e_coco.py'

test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(640, 384), keep_ratio=True),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(type='PackDetInputs'),
]
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader
