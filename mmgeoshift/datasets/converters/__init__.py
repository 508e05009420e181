"""Annotation format readers. Each fills a ``ParsedDataset``."""

from .cityscapes import read_cityscapes
from .icg import read_icg
from .kitti import read_kitti
from .labels import ParsedDataset
from .mot import read_mot
from .okutama import read_okutama
from .visdrone import read_visdrone
from .voc import read_voc
from .yolo import read_yolo

READERS = dict(
    cityscapes=read_cityscapes,
    kitti=read_kitti,
    mot=read_mot,
    voc=read_voc,
    yolo=read_yolo,
    visdrone=read_visdrone,
    okutama=read_okutama,
    icg=read_icg,
)

__all__ = ['READERS', 'ParsedDataset']
