"""Sample evenly spaced frames that are neither blank nor repeated."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import cv2
import numpy as np

from .frame import Frame

# Frames are compared by the means of blocks, which average out sensor and compression noise. The
# largest difference counts, not the mean one, so that one small object makes a frame distinct.
_BLOCK_SIZE = 4
_NOISE_LEVELS = 10

type LazyFrame = Callable[[], Frame | None]


def sample_indices(length: int, count: int) -> list[int]:
    """Sample evenly spaced indices.

    Args:
        length: The exclusive upper bound.
        count: The maximum number of indices.

    Returns:
        Distinct indices in ascending order.
    """
    return np.linspace(0, length - 1, min(count, length)).round().astype(int).tolist()


class FrameSampler:
    """Takes one sample of distinct frames, and holds at most ``2 * count`` frames meanwhile.

    Args:
        count: The maximum number of frames.

    Attributes:
        rejected: The numbers of ``blank`` and ``repeated`` frames among those it decoded.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.rejected: Counter[str] = Counter()
        self._kept: dict[int, tuple[Frame, np.ndarray]] = {}

    def sample_sequence(self, frames: Sequence[LazyFrame]) -> list[Frame]:
        """Sample with random access. An unusable frame is replaced by the next usable one.

        Args:
            frames: Functions that return a frame, or None if it is unreadable.

        Returns:
            The frames, in order.
        """
        unread = list(range(len(frames)))
        while unread and len(self._kept) < self.count:
            starts = sample_indices(len(unread), self.count - len(self._kept))
            remaining: list[int] = []
            for start, end in zip(starts, [*starts[1:], len(unread)], strict=True):
                span = iter(unread[start:end])
                any(self._add_frame(index, frames[index]) for index in span)
                remaining += span
            unread = remaining
        return self._get_frames()

    def sample_stream(self, frames: Iterable[LazyFrame]) -> list[Frame]:
        """Sample in one pass over a stream of unknown length.

        Args:
            frames: As for :meth:`sample_sequence`.

        Returns:
            The frames, in order.
        """
        step, next_index = 1, 0
        for index, load_frame in enumerate(frames):
            if index >= next_index and self._add_frame(index, load_frame):
                next_index = index + step
                if len(self._kept) == 2 * self.count:
                    self._kept, step = dict(list(self._kept.items())[::2]), 2 * step
        return self._get_frames()

    def _get_frames(self) -> list[Frame]:
        frames = [self._kept[index][0] for index in sorted(self._kept)]
        return [frames[index] for index in sample_indices(len(frames), self.count)]

    def _add_frame(self, index: int, load_frame: LazyFrame) -> bool:
        if (frame := load_frame()) is None:
            return False
        blocks = _compute_block_means(frame.image)
        # The noise level of other types is unknown, so they are compared exactly.
        tolerance = _NOISE_LEVELS if frame.image.dtype == np.uint8 else 0
        if np.ptp(blocks, axis=(0, 1)).max() <= tolerance:
            self.rejected['blank'] += 1
            return False
        for _, other in reversed(self._kept.values()):
            if other.shape == blocks.shape and cv2.norm(blocks, other, cv2.NORM_INF) <= tolerance:
                self.rejected['repeated'] += 1
                return False
        self._kept[index] = frame, blocks
        return True


def _compute_block_means(image: np.ndarray) -> np.ndarray:
    size = [max(1, side // _BLOCK_SIZE) for side in image.shape[1::-1]]
    return cv2.resize(image.astype(np.float32), size, interpolation=cv2.INTER_AREA)
