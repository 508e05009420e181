"""An append-only file of per-frame detections, from which an interrupted ``predict`` resumes."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from mmengine.structures import InstanceData

from ...utils.errors import GeoShiftError
from .frame import Frame


class DetectionLog:
    """One JSON line per frame, with ``frame``, ``crc32``, ``bboxes``, ``scores`` and ``labels``.

    Args:
        path: The file, which need not exist. The caller must hold the lock of its directory.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def replay(self, frames: Iterator[Frame]) -> Iterator[tuple[Frame, InstanceData]]:
        """Pair the stored detections with their frames, and truncate an incomplete last line.

        Args:
            frames: The footage. Exactly one frame is consumed per stored line.

        Yields:
            Each stored frame and its detections.

        Raises:
            GeoShiftError: If a frame's name or pixels differ from the stored ones.
        """
        with self._open('a+b') as file:
            file.seek(offset := 0)
            for line in file:
                if (record := _parse_line(line)) is None:
                    file.truncate(offset)
                    return
                identity, detections = record
                frame = next(frames, None)
                if frame is None or _identify_frame(frame) != identity:
                    raise GeoShiftError(
                        f'{self.path.parent}: holds another run, whose footage differs at frame '
                        f'{identity[0]}. Choose another directory.'
                    )
                offset += len(line)
                yield frame, detections

    def append(self, frame: Frame, detections: InstanceData) -> None:
        """Store the detections of the next frame. They survive a kill once this returns.

        Args:
            frame: The frame.
            detections: ``bboxes``, ``scores`` and ``labels``.
        """
        name, checksum = _identify_frame(frame)
        columns = {key: detections[key].tolist() for key in ('bboxes', 'scores', 'labels')}
        with self._open('ab') as file:
            file.write(f'{json.dumps(dict(frame=name, crc32=checksum, **columns))}\n'.encode())

    @contextmanager
    def _open(self, mode: Any) -> Iterator[BinaryIO]:
        try:
            with self.path.open(mode) as file:
                yield file
        except OSError as error:
            raise GeoShiftError(f'{self.path}: cannot be written: {error.strerror}') from error


def _identify_frame(frame: Frame) -> tuple[str, int]:
    return frame.name, zlib.crc32(np.ascontiguousarray(frame.image).data)


def _parse_line(line: bytes) -> tuple[tuple[str, int], InstanceData] | None:
    """Return the frame's identity and detections, or None if the write was interrupted."""
    try:
        record = json.loads(line)
        detections = InstanceData(
            bboxes=torch.tensor(record['bboxes'], dtype=torch.float64).view(-1, 4),
            scores=torch.tensor(record['scores'], dtype=torch.float64),
            labels=torch.tensor(record['labels'], dtype=torch.int64),
        )
        return ((record['frame'], record['crc32']), detections) if line.endswith(b'\n') else None
    except KeyError, TypeError, ValueError:
        return None
