_base_ = './visdrone_20shot.py'

train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(data_root='data/ptl/icg'))
