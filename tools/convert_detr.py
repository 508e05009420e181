"""Write facebook/detr-resnet-50 from Hugging Face as a checkpoint of MMDetection's DETR."""

import argparse
from pathlib import Path

import torch
from mmengine.registry import init_default_scope

from mmgeoshift.inference.coco_teacher import load_coco_teacher
from mmgeoshift.inference.export import save_weights


def main() -> None:
    """Download, convert and write the checkpoint."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('out', type=Path, help='the checkpoint to write')
    out = parser.parse_args().out
    if out.exists():
        parser.exit(1, f'error: {out}: already exists\n')
    init_default_scope('mmdet')
    save_weights(load_coco_teacher(torch.device('cpu')), out)


if __name__ == '__main__':
    main()
