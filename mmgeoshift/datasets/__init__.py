"""Datasets, transforms, annotation converters, file readers and synthetic data."""

from .image_folder import ImageFolder
from .transforms import MapIntensityRange, PasteRendered, PITCorrection

__all__ = ['ImageFolder', 'MapIntensityRange', 'PITCorrection', 'PasteRendered']
