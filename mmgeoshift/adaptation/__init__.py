"""Search views, pseudo-label the target frames through them, and train a student on the labels.

Unless a docstring says otherwise, boxes and sizes are in base pixels: those of a frame after the
base detector's test-time resize. Zoom 1 is that size.
"""

from .effort import Effort
from .job import AdaptationJob, AdaptationResult
from .labeller import MultiViewLabeller
from .pipeline import AdaptationPipeline

__all__ = ['AdaptationJob', 'AdaptationPipeline', 'AdaptationResult', 'Effort', 'MultiViewLabeller']
