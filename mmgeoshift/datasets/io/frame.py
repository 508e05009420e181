"""One frame of footage."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Frame:
    """One decoded frame.

    Attributes:
        name: ``file`` for an image, and ``file#index`` for a TIFF page or a video frame. If the
            footage is one video, it is the index alone.
        image: What the detector's loading transform returns. By default it is BGR uint8, shape
            (H, W, 3).
        file: The path of its file, relative to the footage's directory.
        index: The position in that file, from 0.
        timestamp: Seconds since the start of its video, or None for an image.
    """

    name: str
    image: np.ndarray
    file: str = ''
    index: int = 0
    timestamp: float | None = None

    @property
    def video(self) -> str | None:
        """The ``file`` of a video frame, or None for an image."""
        return None if self.timestamp is None else self.file
