"""File I/O, distributed helpers, config helpers and work directories."""

from .errors import DivergedError, GeoShiftError

__all__ = ['DivergedError', 'GeoShiftError']
