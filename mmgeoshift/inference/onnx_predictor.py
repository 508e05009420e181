"""Run an exported detector in ONNX Runtime."""

import json
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData

from ..geometry.boxes import Size
from ..utils.errors import GeoShiftError

INPUT_NAME, OUTPUT_NAMES = 'image', ('boxes', 'scores', 'labels')
CLASSES_KEY = 'classes'


def has_onnx_packages() -> bool:
    """Return whether the extra ``onnx`` is installed."""
    return all(map(find_spec, ('onnx', 'onnxruntime', 'onnxscript')))


def check_onnx_packages() -> None:
    """Raise ``GeoShiftError`` unless the extra ``onnx`` is installed."""
    if not has_onnx_packages():
        raise GeoShiftError(
            'ONNX export needs onnx, onnxscript and ONNX Runtime, which has no build for Python '
            '3.15. With Python 3.14, run pip install ".[onnx]" in a clone of mmgeoshift.'
        )


def create_session(model: str | Path | bytes, thread_count: int | None = None) -> Any:
    """Load a graph into ONNX Runtime on the CPU. The arguments are those of ``OnnxPredictor``."""
    check_onnx_packages()
    # Otherwise the official builds send usage data to Microsoft, starting at import.
    os.environ.setdefault('ORT_DISABLE_TELEMETRY', '1')
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count or torch.get_num_threads()
    options.log_severity_level = 3  # Errors only.
    return onnxruntime.InferenceSession(model, options, ['CPUExecutionProvider'])


class OnnxPredictor:
    """An exported detector on the CPU. Several threads may call ``detect`` at once.

    Args:
        model: The path or the content of a file from ``mmgeoshift export``.
        thread_count: The threads of one ``detect`` call. Defaults to torch's thread count.

    Attributes:
        classes: The class names, in label order.
        frame_size: The (height, width) that the file accepts.
    """

    def __init__(self, model: str | Path | bytes, thread_count: int | None = None) -> None:
        self.session = create_session(model, thread_count)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.classes: tuple[str, ...] = tuple(json.loads(metadata[CLASSES_KEY]))
        self.frame_size: Size = tuple(self.session.get_inputs()[0].shape[:2])

    def detect(self, image: np.ndarray) -> InstanceData:
        """Detect objects in one frame.

        Args:
            image: A uint8 BGR frame of shape (*frame_size, 3).

        Returns:
            ``bboxes`` (N, 4) as (x1, y1, x2, y2) in the pixels of ``image``, ``scores`` (N,) and
            ``labels`` (N,).

        Raises:
            GeoShiftError: If ``image`` has another shape or dtype.
        """
        if (image.shape, image.dtype) != (shape := (*self.frame_size, 3), np.uint8):
            raise GeoShiftError(
                f'The exported detector takes uint8 frames of shape {shape}, '
                f'not {image.dtype} frames of shape {image.shape}'
            )
        outputs = self.session.run(OUTPUT_NAMES, {INPUT_NAME: image})
        bboxes, scores, labels = map(torch.from_numpy, outputs)
        return InstanceData(bboxes=bboxes, scores=scores, labels=labels)

    def detect_batch(self, images: Sequence[np.ndarray]) -> list[InstanceData]:
        """Apply :meth:`detect` to each frame."""
        return list(map(self.detect, images))

    def get_batch_size(self, size: Size) -> int:
        """Return 1 for any ``size``, since the graph has no batch axis."""
        return 1
