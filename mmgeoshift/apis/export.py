"""Export a detector to one ONNX file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets.io.frame_source import FrameSource
from ..geometry.boxes import Size
from ..inference.loading import check_inference, load_detector
from ..inference.onnx_predictor import check_onnx_packages
from ..utils.errors import GeoShiftError
from ..utils.fileio import write_bytes
from ..utils.work_dir import check_output_file, check_writable

CHECKED_FRAME_COUNT = 8
MAX_FRAME_STEP = 25  # Bounds the decoding of a long video.


@dataclass(frozen=True)
class ExportSummary:
    """Summary of an :func:`export` run.

    Attributes:
        frame_size: The (height, width) that the file accepts.
        frames: The number of frames on which it was checked.
        boxes: The number of boxes that it detects in them.
        skipped: The reason for each skipped file of the example, by file name.
        notices: What else affects the file's use, such as an intensity mapping.
    """

    frame_size: Size
    frames: int
    boxes: int
    skipped: dict[str, str]
    notices: Sequence[str] = ()


def export(
    config: str | Path,
    checkpoint: str | Path,
    example: str | Path,
    out: str | Path,
    *,
    overwrite: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
) -> ExportSummary:
    """Write an ONNX graph from a camera's frame to its boxes, after checking it in ONNX Runtime.

    Args:
        config: The detector's config file.
        checkpoint: The detector's checkpoint.
        example: An image, a video, or a directory of them. It sets the frame size, and supplies the
            frames of the check.
        out: The .onnx file to write.
        overwrite: Whether to replace an existing ``out``.
        cfg_options: Config overrides, by dotted key.

    Returns:
        The frame size, and what was checked.

    Raises:
        GeoShiftError: If the detector is not supported, or the exported boxes differ from its own.
            Nothing is written then.
    """
    check_onnx_packages()
    from ..inference.onnx import check_exportable, export_predictor

    out_path = check_writable(out)
    check_output_file(out_path, '.onnx', overwrite)
    detector = load_detector(config, checkpoint, 'cpu', cfg_options)
    check_exportable(detector)
    frames = FrameSource(example, detector.pipeline.transforms)
    images = _read_example_images(frames)
    check_inference(detector, images[0], config)

    metadata, notices = {}, []
    if frames.intensity_range:
        metadata['intensity_range'] = json.dumps(list(map(float, frames.intensity_range)))
        notices.append(
            'The file takes 8-bit frames. Map raw values from {:g} to {:g} linearly to 0-255 '
            'first.'.format(*frames.intensity_range)
        )
    content, box_count = export_predictor(detector, images, metadata)
    if not box_count:
        notices.append('The detector finds nothing in --example, so no boxes were compared.')
    write_bytes(out_path, content)
    return ExportSummary(images[0].shape[:2], len(images), box_count, frames.skipped, notices)


def _read_example_images(frames: FrameSource) -> list[np.ndarray]:
    step = min(max(frames.length // CHECKED_FRAME_COUNT, 1), MAX_FRAME_STEP)
    selected = list(islice(frames, 0, step * (CHECKED_FRAME_COUNT - 1) + 1, step))
    if len(names := {frame.image.shape[:2]: frame.name for frame in selected}) > 1:
        sizes = ', '.join(
            f'{name} is {width} x {height}' for (height, width), name in names.items()
        )
        raise GeoShiftError(f'--example must have one frame size, but {sizes}')
    return [frame.image for frame in selected]
