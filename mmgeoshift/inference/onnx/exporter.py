"""Export a ``Predictor``: check it, trace it, and verify the result."""

import copy
import json
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import torch

from ...models.detectors.mixin import DetectorMixin
from ...utils.errors import GeoShiftError
from ..onnx_predictor import CLASSES_KEY, INPUT_NAME
from ..predictor import Predictor
from .graph import RESIZED_NAME, trace_detector
from .support import check_exportable
from .verification import verify_export


def export_predictor(
    predictor: Predictor, images: Sequence[np.ndarray], metadata: Mapping[str, str] | None = None
) -> tuple[bytes, int]:
    """Export a detector in fp32 for one frame size, and verify it in ONNX Runtime.

    Args:
        predictor: The detector. It is not modified.
        images: At least one uint8 BGR frame, all of the size to export for.
        metadata: Entries to store in the file beside ``classes``.

    Returns:
        The content of the ONNX file, which ``OnnxPredictor`` takes, and the number of boxes that
        were compared.

    Raises:
        GeoShiftError: If the detector is not supported, or cannot be traced.
        MismatchError: If its output on ``images`` differs from the original's.
    """
    check_exportable(predictor)
    reference = _build_reference(predictor)
    classes = json.dumps(predictor.classes, ensure_ascii=False)
    try:
        model = trace_detector(reference, images[0].shape[:2])
        onnx.helper.set_model_props(model, {**(metadata or {}), CLASSES_KEY: classes})
        resize_model = onnx.utils.Extractor(model).extract_model([INPUT_NAME], [RESIZED_NAME])
        del model.graph.output[-1]
        content = model.SerializeToString()
        return content, verify_export(reference, content, resize_model.SerializeToString(), images)
    except GeoShiftError:
        raise
    except Exception as error:  # A backbone or neck may run any code.
        raise GeoShiftError(f'The detector cannot be exported. {_describe_error(error)}') from error


def _describe_error(error: BaseException) -> str:
    """Return the first line of the error that torch's multi-page reports wrap."""
    while isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__:
        error = error.__cause__
    return f'{type(error).__name__}: {error}'.splitlines()[0]


def _build_reference(predictor: Predictor) -> Predictor:
    """Copy a detector to the CPU, in fp32 and with the stock layers."""
    cfg = copy.deepcopy(predictor.cfg)
    if isinstance(predictor.model, DetectorMixin):
        cfg.model.update(precision='fp32', fast_layers=False)
    reference = Predictor(cfg, predictor.classes, torch.device('cpu'))
    reference.model.load_state_dict(predictor.model.state_dict())
    return reference
