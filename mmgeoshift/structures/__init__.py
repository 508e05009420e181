"""The annotated-image type and the view type."""

from .annotated_image import AnnotatedImage
from .view import View

__all__ = ['AnnotatedImage', 'View']
