"""Utilities for the models. Importing them registers the ``hf://`` checkpoint scheme."""

from .feature_levels import FeatureLevel
from .huggingface import load_from_huggingface

__all__ = ['FeatureLevel', 'load_from_huggingface']
