"""Decode, encode and validate image files."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from ...structures.annotated_image import AnnotatedImage
from ...utils.errors import GeoShiftError
from ...utils.fileio import write_bytes
from .image_headers import open_image

MAX_PIXELS = 100_000_000
MAX_IMAGE_BYTES = 2**30
_MAX_LISTED = 10
_NEW_SUBFILE_TYPE = 254  # A TIFF tag.
_THUMBNAIL_OR_MASK = 0b101


def check_pixel_limit(height: int, width: int, path: str | Path) -> None:
    """Reject an image of more than ``MAX_PIXELS``.

    Args:
        height: The image height.
        width: The image width.
        path: The file to name in the error.
    """
    if height * width > MAX_PIXELS:
        raise GeoShiftError(
            f'{path}: {width} x {height} is above the limit of {MAX_PIXELS // 10**6} megapixels'
        )


def check_image_file(path: str | Path) -> None:
    """Raise ``GeoShiftError`` unless ``path`` is a regular file of at most ``MAX_IMAGE_BYTES``."""
    if not os.path.isfile(path):  # Opening a pipe would block.
        raise GeoShiftError(f'{path}: no such file')
    if os.path.getsize(path) > MAX_IMAGE_BYTES:
        raise GeoShiftError(f'{path}: larger than the limit of {MAX_IMAGE_BYTES // 2**20} MiB')


def read_image(path: str | Path, flags: int = cv2.IMREAD_COLOR) -> np.ndarray:
    """Decode an image with its EXIF rotation applied, as mmdet's pipelines do.

    Args:
        path: The image file.
        flags: The flags of ``cv2.imdecode``.

    Returns:
        The image. With the default flags it is BGR uint8, shape (H, W, 3).
    """
    check_image_file(path)
    with open_image(Path(path)) as header:  # OpenCV cannot report a size before it allocates.
        check_pixel_limit(header.height, header.width, path)
    with suppress(cv2.error):
        if (image := cv2.imdecode(np.fromfile(path, np.uint8), flags)) is not None:
            return image
    raise GeoShiftError(f'{path}: damaged, or not an image')


def list_pages(path: str) -> list[int]:
    """List the pages of a TIFF file from its headers, without thumbnails and masks.

    Args:
        path: An image file. One that is not named as a TIFF file has the page 0 only.

    Returns:
        The page indices for :func:`read_page`. The last may be that of a damaged page.
    """
    if not path.lower().endswith(('.tif', '.tiff')):
        return [0]
    check_image_file(path)
    pages: list[int] = []
    with open_image(Path(path)) as header:
        for page in count():
            try:
                header.seek(page)
            except EOFError:
                break
            except KeyError, OSError, SyntaxError, TypeError, ValueError:
                return [*pages, page]
            if not getattr(header, 'tag_v2', {}).get(_NEW_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK:
                check_pixel_limit(header.height, header.width, path)
                pages.append(page)
    return pages


def read_page(path: str, page: int, flags: int) -> np.ndarray:
    """Decode one page of a TIFF file.

    Args:
        path: The file.
        page: An index from :func:`list_pages`, which checks the limits.
        flags: The flags of ``cv2.imdecode``.

    Returns:
        The image.
    """
    with suppress(cv2.error):
        data = np.memmap(path, np.uint8, 'r')
        if images := cv2.imdecodemulti(data, flags, range=(page, page + 1))[1]:
            return images[0]
    raise GeoShiftError(f'{path}: damaged, or not an image')


def describe_unread_frames(path: str) -> str | None:
    """Describe what is left out when a file of several frames is read as one image.

    Args:
        path: A file that has been read.

    Returns:
        A reason for the list of skipped files, or None if the file has one frame.
    """
    frame_count = 1
    with suppress(GeoShiftError):  # A custom loader may read formats that Pillow does not.
        frame_count = len(list_pages(path))
        if path.lower().endswith(('.avif', '.png', '.webp')):
            with open_image(Path(path)) as header:
                frame_count = 1 if header.format == 'MPO' else getattr(header, 'n_frames', 1)
    return f'has {frame_count} frames, and is read as one image' if frame_count > 1 else None


def write_image(path: Path, image: np.ndarray) -> None:
    """Write an image atomically.

    Args:
        path: The output file, whose suffix selects the format.
        image: BGR uint8, shape (H, W, 3).
    """
    write_bytes(path, cv2.imencode(path.suffix, image)[1].tobytes())


def find_unreadable_images(
    paths: Sequence[str], read: Callable[[str], object] | None = None
) -> dict[str, str]:
    """Decode all images, so that a corrupt one is found before training starts.

    Args:
        paths: The image files.
        read: Decodes one, or raises ``GeoShiftError``. Defaults to :func:`read_image`.

    Returns:
        The error message for each unreadable path.
    """
    read = read or partial(read_image, flags=cv2.IMREAD_GRAYSCALE)
    with ThreadPoolExecutor(os.process_cpu_count()) as executor:
        errors = zip(paths, executor.map(partial(_get_decode_error, read), paths), strict=True)
        return {path: error for path, error in errors if error}


def _get_decode_error(read: Callable[[str], object], path: str) -> str | None:
    try:
        read(path)
    except GeoShiftError as error:
        return get_error_cause(error, path)
    return None


def get_error_cause(error: GeoShiftError, path: str) -> str:
    """Strip the leading path from an error message.

    Args:
        error: An error from :func:`read_image`.
        path: The path that it names.

    Returns:
        The rest of the message.
    """
    return str(error).removeprefix(f'{path}: ').removeprefix(f'{Path(path)}: ')


def format_file_errors(causes: Mapping[str, str]) -> str:
    """Format per-file errors for the end of a message.

    Args:
        causes: The error message for each path.

    Returns:
        An indented line for each of the first ``_MAX_LISTED`` files, each preceded by a newline.
    """
    lines = [f'{path}: {cause}' for path, cause in list(causes.items())[:_MAX_LISTED]]
    more = [f'and {len(causes) - _MAX_LISTED} more'] * (len(causes) > _MAX_LISTED)
    return ''.join(f'\n  {line}' for line in lines + more)


def check_readable(paths: Sequence[str], read: Callable[[str], object] | None = None) -> None:
    """Raise ``GeoShiftError`` if any image cannot be decoded.

    Args:
        paths: The image files.
        read: As for :func:`find_unreadable_images`.
    """
    if errors := find_unreadable_images(paths, read):
        raise GeoShiftError(
            f'{len(errors)} of {len(paths)} images cannot be read:{format_file_errors(errors)}'
        )


def load_image(sample: AnnotatedImage) -> np.ndarray:
    """Get the pixels of an annotated image, from memory or else from its path.

    Args:
        sample: The annotated image.

    Returns:
        BGR uint8, shape (H, W, 3).
    """
    return read_image(sample.path) if sample.image is None else sample.image
