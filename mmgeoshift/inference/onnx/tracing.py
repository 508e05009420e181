"""Evaluate constants during ``torch.export``, and replace operators that export badly.

``torch.export`` traces with tensors that hold no values, so it cannot run code that computes a size
from a tensor, as ``View`` does. For a fixed frame size, all such geometry is constant.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from ...geometry.boxes import Size


class ConstantFoldingMode(TorchFunctionMode):
    """Run each call whose arguments do not depend on the graph's input, instead of tracing it.

    A branch on a value that does depend on the input still fails, and is never recorded.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not any(isinstance(leaf, FakeTensor) for leaf in tree_leaves((args, kwargs))):
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                return func(*args, **kwargs)
        if func is F.interpolate and kwargs['antialias'] and kwargs['mode'] == 'bilinear':
            with self:
                return _resize_antialiased(args[0], kwargs['size'])
        if func is F.embedding_bag and kwargs['mode'] == 'sum':  # It would export as a Loop.
            with self:
                return _sum_taps(args[1], args[0], kwargs['per_sample_weights'])
        return func(*args, **kwargs)


def _resize_antialiased(images: Tensor, size: Size) -> Tensor:
    """Resize without the attribute ``antialias`` of Resize, which few runtimes implement."""
    for axis, length in zip((3, 2), reversed(size), strict=True):
        if length < images.size(axis):
            indices, weights = _compute_resize_taps(images.size(axis), length)
            rows = _sum_taps(images.transpose(axis, 2), indices, weights)
            images = rows.transpose(axis, 2)
    # Antialiasing has no effect on an axis that is enlarged.
    return images if images.shape[2:] == size else F.interpolate(images, size, mode='bilinear')


def _compute_resize_taps(input_length: int, output_length: int) -> tuple[Tensor, Tensor]:
    """Return the source indices and weights, each (output_length, taps), of torch's own filter."""
    identity = torch.eye(input_length)[None, None]
    size = output_length, input_length
    matrix = F.interpolate(identity, size, mode='bilinear', antialias=True)[0, 0]
    weights, indices = matrix.topk(int(matrix.count_nonzero(1).max()))
    return indices, weights


def _sum_taps(source: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """Compute weighted sums of the rows of (..., rows, columns). The others are (sums, taps)."""
    terms = [
        source.index_select(-2, rows) * factors[:, None]
        for rows, factors in zip(indices.unbind(1), weights.unbind(1), strict=True)
    ]
    return sum(terms[1:], terms[0])
