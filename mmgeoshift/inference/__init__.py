"""Load a detector, run it on frames, and export it."""

from .frame_pipeline import FramePipeline
from .loading import load_detector
from .predictor import Predictor

__all__ = ['FramePipeline', 'Predictor', 'load_detector']
