"""Figures and HTML reports."""

from .comparison import save_comparison

__all__ = ['save_comparison']
