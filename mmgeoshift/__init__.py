"""Adapt an MMDetection detector to a new camera. Importing registers every component."""

from . import compat  # isort: skip  (mmdet.models needs it on mmcv-lite)
from . import adaptation, datasets, engine, geometry, models
from .utils.errors import GeoShiftError
from .utils.paths import config_path
from .version import __version__

__all__ = [
    'GeoShiftError',
    '__version__',
    'adaptation',
    'compat',
    'config_path',
    'datasets',
    'engine',
    'geometry',
    'models',
]
