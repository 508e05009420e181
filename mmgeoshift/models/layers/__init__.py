"""Faster implementations of MMDetection's layers, equal to the originals up to rounding.

Derived weights are cached only after ``optimize_for_inference``. Otherwise a weight update always
takes effect.
"""

from .c4_head import FastC4Head
from .deformable import wrap_deformable_ops
from .frozen import optimize_for_inference
from .swap import apply_fast_layers, convert_trunk_to_channels_last

__all__ = [
    'FastC4Head',
    'apply_fast_layers',
    'convert_trunk_to_channels_last',
    'optimize_for_inference',
    'wrap_deformable_ops',
]
