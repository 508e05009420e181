"""Readers and writers of images, videos and COCO files."""

from .frame import Frame
from .frame_source import FrameSource

__all__ = ['Frame', 'FrameSource']
