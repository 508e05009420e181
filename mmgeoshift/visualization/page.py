"""Render a report as one self-contained HTML file without scripts."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np
from matplotlib.figure import Figure

from ..utils.fileio import write_bytes

_MAX_IMAGE_SIDE = 1600
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)


def write_page(path: Path, template: str, summary: Mapping[str, Any], **context: Any) -> None:
    """Render a template to a file.

    Args:
        path: Output file.
        template: File name of a template in this package.
        summary: The run's summary, whose keys become template variables.
        **context: Further template variables.
    """
    html = _TEMPLATES.get_template(template).render(summary, **context)
    write_bytes(path, html.encode(errors='replace'))  # A file name need not be valid UTF-8.


def encode_image(image: np.ndarray) -> str:
    """Encode an image for an ``<img>`` tag, downscaled to at most 1600 pixels a side.

    Args:
        image: (H, W, 3) BGR image.

    Returns:
        A JPEG data URL.
    """
    scale = min(1.0, _MAX_IMAGE_SIDE / max(image.shape[:2]))
    resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode('.jpg', resized, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
    return f'data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}'


def encode_figure(figure: Figure) -> str:
    """Encode a figure for an ``<img>`` tag.

    Args:
        figure: The figure.

    Returns:
        A PNG data URL.
    """
    buffer = io.BytesIO()
    figure.savefig(buffer, format='png', dpi=120)
    return f'data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}'
