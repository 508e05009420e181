"""The Python API: one function per command."""

from ..adaptation.effort import Effort
from .adapt import adapt
from .convert import ConversionSummary, convert
from .demo import DemoResult, run_demo
from .evaluate import evaluate
from .export import ExportSummary, export
from .predict import PredictionSummary, predict
from .ptl import gap, ptl
from .smoke_test import run_smoke_test

__all__ = [
    'ConversionSummary',
    'DemoResult',
    'Effort',
    'ExportSummary',
    'PredictionSummary',
    'adapt',
    'convert',
    'evaluate',
    'export',
    'gap',
    'predict',
    'ptl',
    'run_demo',
    'run_smoke_test',
]
