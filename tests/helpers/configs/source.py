_base_ = '../../../configs/demo/demo_source.py'
