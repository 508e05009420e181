"""Decode a video with PyAV, with its timestamps, display geometry and decode errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from ...utils.errors import GeoShiftError
from .images import check_pixel_limit

DEFAULT_FPS = 25.0
# H.264 and HEVC output a frame at most 16 frames after its packet.
_MAX_REORDER_FRAMES = 17
# FFmpeg logs these as errors in intact files from webcams, surveillance cameras and editors.
_METADATA_ERRORS = re.compile('APP fields|SEI|mmco')
_AVI_CHUNK_HEADER_BYTES = 8
_TS_PACKET_BYTES = (188, 192, 204)


@dataclass(frozen=True)
class VideoFrame:
    """A decoded frame, before the conversion of its pixels.

    Attributes:
        index: The position in the video, from 0. Frames lost to damage are counted.
        timestamp: Seconds since the start of the video stream.
        pixels: PyAV's frame.
        sample_aspect_ratio: The displayed width of a pixel, divided by its height.
    """

    index: int
    timestamp: float
    pixels: av.VideoFrame
    sample_aspect_ratio: float

    def to_array(self) -> np.ndarray:
        """Convert the frame to the size and rotation that a player shows.

        Returns:
            Grey (H, W) or BGR (H, W, 3). It is uint16 for grey above 8 bits and for 16-bit colour,
            and otherwise uint8.
        """
        frame = self.pixels
        image: np.ndarray
        bits = frame.format.components[0].bits
        if frame.format.name.startswith('gray'):
            image = frame.to_ndarray(format='gray16le' if bits > 8 else 'gray')
        elif bits == 16:
            image = frame.to_ndarray(format='rgb48le')[..., ::-1]
        else:
            image = frame.to_ndarray(format='bgr24')
        if (width := max(1, round(frame.width * self.sample_aspect_ratio))) != frame.width:
            image = cv2.resize(image, (width, frame.height))
        return np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)))


class VideoReader:
    """An iterable of the frames that can be decoded from a video file.

    Args:
        path: The video file.

    Attributes:
        fps: The nominal frame rate.
        estimated_length: The frame count that the header implies, for progress bars only.
        damage: A description of the errors that the last complete iteration met, or None.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.damage: str | None = None
        with self._open([]) as (container, stream):
            self.fps = float(stream.guessed_rate or DEFAULT_FPS)
            duration = (container.duration or 0) / av.time_base
            self.estimated_length = max(1, stream.frames or round(duration * self.fps))

    def __iter__(self) -> Iterator[VideoFrame]:
        errors: list[str] = []
        first_error, index, timestamp = None, -1, -1 / self.fps
        frame_count, suspect_count, has_dropped = 0, 0, False
        with self._open(errors) as (container, stream):
            aspect_ratio = float(stream.sample_aspect_ratio or 1)
            for frames in _decode_packets(container, stream, errors):
                if errors:
                    first_error = first_error or f'after {max(timestamp, 0):.2f} s: {errors[0]}'
                    suspect_count = _MAX_REORDER_FRAMES
                    errors.clear()
                for frame in frames:
                    self._check_size(frame.height, frame.width, aspect_ratio)
                    time = timestamp + 1 / self.fps
                    if frame.pts is not None:  # A raw bitstream has no timestamps.
                        time = float((frame.pts - (stream.start_time or 0)) * stream.time_base)
                    step = round((time - timestamp) * self.fps)
                    is_suspect, suspect_count = suspect_count > 0, suspect_count - 1
                    if is_suspect and not frame.key_frame and step not in (0, 1):
                        has_dropped = True  # Its references are lost: it shows an earlier picture.
                        continue
                    # Without an error, a long interval is a variable frame rate, not a loss.
                    index += max(1, step) if is_suspect or has_dropped else 1
                    timestamp, frame_count, has_dropped = time, frame_count + 1, False
                    yield VideoFrame(index, timestamp, frame, aspect_ratio)
        if first_error:
            lost = f', and at least {index + 1 - frame_count} are lost' * (index >= frame_count)
            self.damage = (
                f'damaged or truncated: {frame_count} frames were read{lost}. '
                f'First error {first_error}'
            )
        elif not frame_count:
            self.damage = 'damaged, or not a video'

    @contextmanager
    def _open(self, errors: list[str]) -> Iterator[tuple[Any, Any]]:
        if not Path(self.path).is_file():  # Opening a pipe would block.
            raise GeoShiftError(f'{self.path}: no such file')
        try:
            with _capture_logs() as logs:
                # Use an absolute path, or FFmpeg parses a name such as 12:30.mp4 as a protocol.
                container = av.open(str(Path(self.path).absolute()))
        except av.FFmpegError as error:
            cause = error.strerror if isinstance(error, OSError) else 'damaged, or not a video'
            raise GeoShiftError(f'{self.path}: {cause}') from error
        with container:
            stream: Any = container.streams.best('video')
            if stream is None or stream.codec_context is None:
                raise GeoShiftError(f'{self.path}: damaged, or not a video')
            codec = stream.codec_context
            self._check_size(codec.height, codec.width, float(stream.sample_aspect_ratio or 1))
            # Opening reads ahead, so the demuxer may have met the damage already.
            errors += _select_errors(logs, container.format.name)
            yield container, stream

    def _check_size(self, height: int, width: int, aspect_ratio: float) -> None:
        check_pixel_limit(height, round(width * max(1, aspect_ratio)), self.path)


@contextmanager
def _capture_logs() -> Iterator[list[tuple[int, str, str]]]:
    """Collect FFmpeg's error log, the only report of a demuxer that skips data or ends early."""
    level, skip_repeated = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture(local=False) as logs:
            yield logs
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skip_repeated)


def _select_errors(logs: list[tuple[int, str, str]], *components: str) -> list[str]:
    messages = (message.strip() for _, name, message in logs if name in components)
    return [message for message in messages if not _METADATA_ERRORS.search(message)]


def _decode_packets(container: Any, stream: Any, errors: list[str]) -> Iterator[list[Any]]:
    """Yield the frames of each packet, after appending its errors to ``errors``."""
    packets, has_ended = _demux(container, stream, errors), False
    while not has_ended:
        frames = []
        with _capture_logs() as logs:
            packet = next(packets, None)
            has_ended = packet is None
            try:
                frames = stream.decode(packet)  # None flushes the decoder.
            except av.FFmpegError as error:
                errors.append(str(error.strerror))
        errors += _select_errors(logs, container.format.name, stream.codec_context.name)
        errors += ['corrupt frame' for frame in frames if frame.is_corrupt]
        yield frames


def _demux(container: Any, stream: Any, errors: list[str]) -> Iterator[Any]:
    # AVI packets have no timestamps. FFmpeg counts them, and skips damaged ones without an error.
    entries = stream.index_entries if container.format.name == 'avi' else ()
    indexed_dts = {entry.pos + _AVI_CHUNK_HEADER_BYTES: entry.timestamp for entry in entries}
    offset = 0
    try:
        for packet in container.demux(stream):
            if not packet.size:  # An empty packet would flush the decoder.
                continue
            if packet.is_corrupt:
                errors.append('corrupt packet')
            if packet.pos in indexed_dts and packet.dts is not None:
                if indexed_dts[packet.pos] - packet.dts > offset:
                    offset = indexed_dts[packet.pos] - packet.dts
                    errors.append('missing packets')
                packet.dts += offset
                packet.pts = None if packet.pts is None else packet.pts + offset
            yield packet
        if container.format.name == 'mpegts' and all(container.size % n for n in _TS_PACKET_BYTES):
            errors.append('incomplete packet')  # FFmpeg discards it without an error.
    except av.FFmpegError as error:
        errors.append(str(error.strerror))
