"""Optimizers."""

from .adam_sgd import AdamSGD

__all__ = ['AdamSGD']
