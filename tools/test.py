"""Test a detector. The arguments are those of MMDetection's tools/test.py."""

from mmgeoshift_cli.mmdet_tools import run_mmdet_tool

if __name__ == '__main__':
    run_mmdet_tool('test.py')
