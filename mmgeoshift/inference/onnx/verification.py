"""Compare an exported detector in ONNX Runtime with the PyTorch detector.

OpenCV and Pillow resize in fixed point, so a few pixels differ by one grey level. That is enough
to change which of two similar boxes NMS keeps. The resized images are therefore compared first,
and PyTorch then runs on the graph's image, which allows a tight tolerance for the boxes.
"""

from collections.abc import Sequence

import numpy as np
import torch
from mmengine.structures import InstanceData

from ...utils.errors import GeoShiftError
from ..onnx_predictor import INPUT_NAME, OnnxPredictor, create_session
from ..predictor import Predictor

MAX_PIXEL_ERROR = 1.0  # grey levels
MAX_BOX_ERROR = 0.1  # frame pixels
MAX_SCORE_ERROR = 1e-3
# Rounding can still move a box across a score or IoU threshold, or reorder equal scores.
MAX_UNMATCHED_FRACTION = 0.02


class MismatchError(GeoShiftError):
    """The exported detector's output differs from the PyTorch detector's."""


def verify_export(
    predictor: Predictor, model: bytes, resize_model: bytes, images: Sequence[np.ndarray]
) -> int:
    """Check an exported detector on frames.

    Args:
        predictor: The PyTorch detector, on the CPU and in fp32.
        model: The serialised graph.
        resize_model: Its subgraph from the frame to the test pipeline's image.
        images: uint8 BGR frames of the graph's size.

    Returns:
        The number of boxes that the graph detects in ``images``.

    Raises:
        MismatchError: If a resized image differs, or too many boxes have no counterpart.
    """
    exported = OnnxPredictor(model)
    resize_session = create_session(resize_model)
    box_count = expected_count = unmatched_count = 0
    for image in images:
        resized = torch.from_numpy(resize_session.run(None, {INPUT_NAME: image})[0][0])
        data = predictor.pipeline(image)
        if not (error := float((resized - data['inputs'][0]).abs().max())) <= MAX_PIXEL_ERROR:
            raise MismatchError(
                f"The exported detector's resized frame differs by up to {error:g} grey levels "
                "from the test pipeline's"
            )
        with torch.no_grad():
            expected = predictor.model.test_step(dict(data, inputs=[resized]))[0].pred_instances
        actual = exported.detect(image)
        box_count, expected_count = box_count + len(actual), expected_count + len(expected)
        unmatched_count += count_unmatched_boxes(expected, actual)
    if unmatched_count > MAX_UNMATCHED_FRACTION * (box_count + expected_count):
        raise MismatchError(
            f'The exported detector finds {box_count} boxes in ONNX Runtime, and the original '
            f'{expected_count}. {unmatched_count} of them have no counterpart with the same label '
            f'within {MAX_BOX_ERROR} pixels and a score within {MAX_SCORE_ERROR}'
        )
    return box_count


def count_unmatched_boxes(first: InstanceData, second: InstanceData) -> int:
    """Count the boxes of either set that have no counterpart in the other, within the tolerances.

    Args:
        first: ``bboxes``, ``scores`` and ``labels``.
        second: Detections in the same frame.

    Returns:
        The count over both sets. Each box is the counterpart of at most one other.
    """
    matches = (
        ((first.bboxes[:, None] - second.bboxes).abs() <= MAX_BOX_ERROR).all(2)
        & ((first.scores[:, None] - second.scores).abs() <= MAX_SCORE_ERROR)
        & (first.labels[:, None] == second.labels)
    )
    pair_count = min(int(matches.any(0).sum()), int(matches.any(1).sum()))
    return len(first) + len(second) - 2 * pair_count
