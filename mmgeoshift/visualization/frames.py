"""Write visualized frames as images or as videos, matching the input."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import mmcv
import numpy as np
from mmengine.structures import InstanceData

from ..datasets.io.frame import Frame
from ..datasets.io.frame_source import FrameSource
from ..datasets.io.image_files import IMAGE_SUFFIXES
from ..datasets.io.images import write_image
from ..datasets.io.intensity import convert_to_bgr8
from ..utils.errors import GeoShiftError
from ..utils.fileio import remove_temp_files, write_atomically

_TIME_BASE = Fraction(1, 90_000)
# PGM cannot store colour, and AVIF is slow to encode.
_OUTPUT_SUFFIXES = tuple(set(IMAGE_SUFFIXES) - {'.avif', '.pgm'})

type FrameWriter = Callable[[Frame, np.ndarray], None]


def get_drawn_path(work_dir: Path, source: FrameSource, frame: Frame) -> Path:
    """Get the file to which a drawn frame is written.

    Args:
        work_dir: The output directory. A single video goes to drawn.mp4, and all else to drawn/.
        source: The input frames.
        frame: One of them.

    Returns:
        The path of an image or, for a video frame, of a video.
    """
    # A name from an annotation file may lead out of its directory.
    parts = ('__' if part == '..' else part for part in Path(frame.file).parts)
    path = work_dir.joinpath('drawn', *parts)
    if frame.video is not None:
        return work_dir / 'drawn.mp4' if source.is_single_file else Path(f'{path}.mp4')
    name = Path(frame.name).name
    return path.with_name(name if name.lower().endswith(_OUTPUT_SUFFIXES) else f'{name}.png')


def draw_detections(
    image: np.ndarray, detections: InstanceData, classes: Sequence[str], score_thr: float
) -> np.ndarray:
    """Draw boxes with their class names and scores.

    Args:
        image: ``Frame.image``. It is not modified.
        detections: ``bboxes``, ``scores`` and ``labels``, on the CPU.
        classes: The class names, in label order.
        score_thr: The minimum score of a drawn box.

    Returns:
        BGR uint8, shape (H, W, 3).
    """
    bboxes = np.column_stack([detections.bboxes.numpy(), detections.scores.numpy()])
    image = convert_to_bgr8(image).copy()
    return mmcv.imshow_det_bboxes(
        image, bboxes, detections.labels.numpy(), list(classes), score_thr, thickness=2, show=False
    )


@contextmanager
def open_frame_writer(work_dir: Path, source: FrameSource) -> Iterator[FrameWriter]:
    """Open a writer for drawn frames.

    Args:
        work_dir: The locked output directory, as for :func:`get_drawn_path`.
        source: The input frames.

    Yields:
        A function that takes a frame and a BGR uint8 image of shape (H, W, 3), in reading order.
    """
    for directory, _, _ in (work_dir / 'drawn').walk():
        remove_temp_files(directory)
    frame_rates = {source.get_name(path): video.fps for path, video in source.videos.items()}
    video_writers: dict[str, FrameWriter] = {}
    with ExitStack() as stack:

        def write_frame(frame: Frame, image: np.ndarray) -> None:
            path = get_drawn_path(work_dir, source, frame)
            if frame.video is None:
                write_image(path, image)
                return
            if frame.video not in video_writers:
                stack.close()  # The previous video is complete.
                video_writers.clear()
                writer = _open_video(path, frame_rates[frame.video], image)
                video_writers[frame.video] = stack.enter_context(writer)
            video_writers[frame.video](frame, image)

        yield write_frame


@contextmanager
def _open_video(path: Path, fps: float, first_image: np.ndarray) -> Iterator[FrameWriter]:
    rate, last_pts = Fraction(fps).limit_denominator(1001), -1
    try:
        with write_atomically(path) as temp_path, av.open(str(temp_path.absolute()), 'w') as file:
            stream = file.add_stream('libx264', rate, dict(preset='veryfast'))
            codec = stream.codec_context
            # 4:2:0 chroma needs even sides. The encoder scales frames to this size.
            codec.height, codec.width = (side + side % 2 for side in first_image.shape[:2])
            codec.time_base, codec.max_b_frames = _TIME_BASE, 0

            def write_frame(frame: Frame, image: np.ndarray) -> None:
                nonlocal last_pts
                output = av.VideoFrame.from_ndarray(image, format='bgr24')
                pts = round((frame.timestamp or 0) / _TIME_BASE)
                # Timestamps restart where recordings were concatenated.
                last_pts = pts if pts > last_pts else last_pts + round(1 / (rate * _TIME_BASE))
                output.pts, output.time_base = last_pts, _TIME_BASE
                file.mux(stream.encode(output))

            yield write_frame
            file.mux(stream.encode(None))
    except av.FFmpegError as error:
        raise GeoShiftError(f'{path}: cannot be written: {error.strerror}') from error
