"""Mixins that extend an MMDetection detector."""

from .adversarial import AdversarialDetector
from .geoshift import GeoShiftDetector
from .multi_view import MultiViewDetector
from .pit import PITDetector

__all__ = ['AdversarialDetector', 'GeoShiftDetector', 'MultiViewDetector', 'PITDetector']
