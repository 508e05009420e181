"""Dense heads."""

from .ptl_retina_head import PTLRetinaHead

__all__ = ['PTLRetinaHead']
