_base_ = ['./aggregator.py', '../../../configs/_base_/small_stage3.py']
_base_.merge(_base_.stage3)

model = dict(trainable='all')
train_dataloader = dict(batch_size=2)
