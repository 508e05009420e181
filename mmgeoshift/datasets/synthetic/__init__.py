"""Rendered scenes and reprojected datasets."""

from .reprojection import Reprojection

__all__ = ['Reprojection']
