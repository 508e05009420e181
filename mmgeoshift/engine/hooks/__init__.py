"""Training hooks."""

from .adaptive_teacher_hook import AdaptiveTeacher
from .exact_resume_hook import ExactResume
from .fast_layers_hook import FastLayers
from .guard_hook import GeoShiftGuard
from .mean_teacher_hook import MeanTeacher

__all__ = ['AdaptiveTeacher', 'ExactResume', 'FastLayers', 'GeoShiftGuard', 'MeanTeacher']
