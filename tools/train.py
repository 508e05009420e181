"""Train a detector. The arguments are those of MMDetection's tools/train.py."""

from mmgeoshift_cli.mmdet_tools import run_mmdet_tool

if __name__ == '__main__':
    run_mmdet_tool('train.py')
