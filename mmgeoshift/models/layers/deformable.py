"""Run mmcv's deformable ops at any precision and batch size."""

from functools import partial
from inspect import signature
from typing import Any

import torch
from mmcv.ops import CARAFEPack, DeformConv2d, ModulatedDeformConv2d, SAConv2d
from torch import Tensor, nn

_DEFORMABLE_OPS = (DeformConv2d, ModulatedDeformConv2d, SAConv2d, CARAFEPack)
DEFAULT_IM2COL_STEP = 32


def wrap_deformable_ops(model: nn.Module) -> None:
    """Exclude each deformable op from autocast, and split its batch by ``im2col_step``.

    The ops have no bf16 kernel, and DCN v1 rejects a batch that is larger than ``im2col_step``
    and not a multiple of it, such as 8 images of 5 views.

    Args:
        model: The model to modify in place.
    """
    for module in model.modules():
        if isinstance(module, _DEFORMABLE_OPS):
            # Unlike a closure, a partial is rebound when the model is deep-copied or pickled.
            module.forward = partial(_forward_op, module)


def _forward_op(op: Any, *args: Tensor, **kwargs: Tensor) -> Tensor:
    forward = partial(type(op).forward, op)
    inputs = signature(forward).bind(*args, **kwargs).args
    dtype, step = next(op.parameters()).dtype, getattr(op, 'im2col_step', DEFAULT_IM2COL_STEP)
    chunks = zip(*(tensor.to(dtype).contiguous().split(step) for tensor in inputs), strict=True)
    with torch.autocast(inputs[0].device.type, enabled=False):
        outputs = [forward(*chunk) for chunk in chunks]
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)
