"""Runners and data loading for training."""

from .embedded_runner import EmbeddedRunner, train_in_place

__all__ = ['EmbeddedRunner', 'train_in_place']
