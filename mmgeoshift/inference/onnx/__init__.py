"""Export a detector to one ONNX graph from a frame to its boxes. It needs the extra ``onnx``.

All shapes are static up to the last step. A set of detections therefore has a fixed length, and
its unused entries have a score of 0.
"""

from .exporter import export_predictor
from .support import check_exportable
from .verification import MismatchError

__all__ = ['MismatchError', 'check_exportable', 'export_predictor']
