"""Read image sizes without decoding the pixels."""

import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ...geometry.boxes import Size
from ...utils.errors import GeoShiftError

# The formats of IMAGE_SUFFIXES. Pillow detects the format from the content, not the name.
_FORMATS = ('JPEG', 'PNG', 'BMP', 'PPM', 'TIFF', 'WEBP', 'AVIF')
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_PNG_TRAILER_BYTES = 2**16


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image lazily, and raise Pillow's errors as ``GeoShiftError``.

    Args:
        path: The image file.

    Yields:
        The Pillow image.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')  # Pillow warns of large images and invalid EXIF data.
            with Image.open(path, formats=_FORMATS) as image:
                yield image
    except GeoShiftError:  # It is a ValueError, and has its cause already.
        raise
    except Image.DecompressionBombError as error:
        raise GeoShiftError(f'{path}: {error}') from error
    except (OSError, RuntimeError, SyntaxError, ValueError) as error:
        cause = getattr(error, 'strerror', None) or 'damaged, or not an image'
        if isinstance(error, UnidentifiedImageError) and path.suffix.lower() in ('.tif', '.tiff'):
            cause += ', or a TIFF file of float64 or float colour, which is not supported'
        raise GeoShiftError(f'{path}: {cause}') from error


def read_image_size(path: Path) -> Size:
    """Read the size of an image from its header.

    Args:
        path: The image file.

    Returns:
        ``(height, width)`` after EXIF rotation, as mmdet loads the image.
    """
    with open_image(path) as image:
        if image.format == 'AVIF':  # Pillow reports a container rotation that OpenCV ignores.
            if (decoded := cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)) is None:
                raise GeoShiftError(f'{path}: damaged, or not an image')
            return decoded.shape[0], decoded.shape[1]
        # Pillow has already applied a TIFF file's orientation to its size.
        width, height = image.size
        # getexif() would decode a PNG. Missing or corrupt EXIF data means no rotation.
        with suppress(SyntaxError, struct.error):
            exif = Image.Exif()
            exif.load(image.info.get('exif') or _read_trailing_exif(image, path))
            if exif.get(ExifTags.Base.Orientation) in _TRANSPOSED_ORIENTATIONS:
                return width, height
        return height, width


def _read_trailing_exif(image: Image.Image, path: Path) -> bytes:
    """Read EXIF data that follows a PNG file's pixels, as ImageMagick writes it."""
    if image.format != 'PNG':
        return b''
    with open(path, 'rb') as file:
        file.seek(max(0, os.path.getsize(path) - _PNG_TRAILER_BYTES))
        return file.read().partition(b'eXIf')[2]
