"""The homography neck and its aggregators."""

from .aggregators import (
    ConvAggregator,
    MaxAggregator,
    MeanAggregator,
    MinMaxAggregator,
    SumAggregator,
)
from .homography_neck import HomographyNeck

__all__ = [
    'ConvAggregator',
    'HomographyNeck',
    'MaxAggregator',
    'MeanAggregator',
    'MinMaxAggregator',
    'SumAggregator',
]
