"""Trace a detector's own ``predict``, from the frame to its boxes, and convert it to ONNX."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from onnxscript import optimizer
from torch import Tensor, nn

from ...geometry.boxes import Size
from ...models.detectors import MultiViewDetector
from ..onnx_predictor import INPUT_NAME, OUTPUT_NAMES
from ..predictor import Predictor
from .fusion import fuse_padded_views
from .heads import make_heads_static
from .nms import OPSET_VERSION, TRANSLATIONS
from .preprocessing import build_preprocessing
from .tracing import ConstantFoldingMode

RESIZED_NAME = 'resized'


class _FrameToBoxes(nn.Module):
    """The module to trace. The detector is no submodule, so that its weights are constants."""

    def __init__(self, predictor: Predictor, size: Size) -> None:
        super().__init__()
        model: Any = copy.deepcopy(predictor.model).requires_grad_(False)
        data = model.data_preprocessor(predictor.pipeline(np.zeros((*size, 3), np.uint8)))
        make_heads_static(model)
        if isinstance(predictor.model, MultiViewDetector):
            model._fuse_views = partial(fuse_padded_views, model)
            fill = model._get_fill(data['inputs'][0])  # It calls stack_batch, which is untraceable.
            model._get_fill = lambda image: fill
        steps = build_preprocessing(predictor.pipeline, size)

        def detect(image: Tensor) -> tuple[Tensor, ...]:
            resized = image.float().permute(2, 0, 1)[None]
            for step in steps:
                resized = step(resized)
            inputs = model.data_preprocessor(dict(inputs=resized))['inputs']
            result = model.predict(inputs, copy.deepcopy(data['data_samples']))[0].pred_instances
            indices = (result.scores > 0).nonzero()[:, 0]
            outputs = result.bboxes, result.scores, result.labels
            return *(output.index_select(0, indices) for output in outputs), resized

        self.detect = detect

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        with ConstantFoldingMode():
            return self.detect(image)


def trace_detector(predictor: Predictor, size: Size) -> onnx.ModelProto:
    """Build the ONNX graph of a detector.

    Args:
        predictor: A detector that passes ``check_exportable``: on the CPU, in fp32, and without
            the fast layers.
        size: The frame's (height, width).

    Returns:
        The graph. Its last output, ``resized``, is the test pipeline's image, shape (1, 3, H, W).
    """
    module = _FrameToBoxes(predictor, size).eval()
    with _silence_exporter(), torch.no_grad():
        program = torch.export.export(module, (torch.zeros(*size, 3, dtype=torch.uint8),))
        converted = torch.onnx.export(
            program,
            input_names=[INPUT_NAME],
            output_names=[*OUTPUT_NAMES, RESIZED_NAME],
            opset_version=OPSET_VERSION,
            custom_translation_table=TRANSLATIONS,
            optimize=False,  # Its rewrites double the export time, and every runtime has its own.
            verbose=False,
        )
        assert converted is not None
        optimizer.fold_constants(converted.model)
        optimizer.remove_unused_nodes(converted.model)
    model = converted.model_proto
    for output in model.graph.output[: len(OUTPUT_NAMES)]:
        output.type.tensor_type.shape.dim[0].dim_param = 'N'
    for node in model.graph.node:
        node.ClearField('metadata_props')  # Stack traces, with the paths of the user's files.
    return model


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide the exporter's notes about its own internals, on which a user cannot act."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action='ignore'):
            yield
    finally:
        logging.disable(logging.NOTSET)
