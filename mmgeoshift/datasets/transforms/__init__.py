"""Data transforms."""

from .map_intensity_range import MapIntensityRange
from .paste_rendered import PasteRendered
from .pit_correction import PITCorrection

__all__ = ['MapIntensityRange', 'PITCorrection', 'PasteRendered']
