"""Detectors, necks and heads, registered in MMDetection's ``MODELS``."""

from ..compat import ignore_regions  # noqa: F401  (needs mmdet.models, so compat cannot import it)
from .dense_heads import PTLRetinaHead
from .detectors import AdversarialDetector, GeoShiftDetector, MultiViewDetector, PITDetector
from .necks import (
    ConvAggregator,
    HomographyNeck,
    MaxAggregator,
    MeanAggregator,
    MinMaxAggregator,
    SumAggregator,
)
from .utils import FeatureLevel

__all__ = [
    'AdversarialDetector',
    'ConvAggregator',
    'FeatureLevel',
    'GeoShiftDetector',
    'HomographyNeck',
    'MaxAggregator',
    'MeanAggregator',
    'MinMaxAggregator',
    'MultiViewDetector',
    'PITDetector',
    'PTLRetinaHead',
    'SumAggregator',
]
