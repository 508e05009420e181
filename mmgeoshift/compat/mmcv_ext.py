"""A fallback for ``mmcv._ext``, the compiled ops that mmcv-lite lacks, on torchvision and torch.

Each public function has the signature with which ``mmcv.ops`` calls the compiled op of that name,
and most write into an output argument. This file is loaded by path under mmcv's module name, so it
must not import the rest of the package.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision import ops

IS_FALLBACK = True


def __getattr__(name: str) -> Callable[..., NoReturn]:
    # mmcv checks for every op at import, so a missing op must fail only when it is called.
    if name.startswith('_'):
        raise AttributeError(name)
    return partial(_raise_unsupported, name)


def _raise_unsupported(op: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        f'The op {op} needs compiled mmcv, and mmcv-lite is installed. '
        'Build mmcv 2.1.0 as docs/install.md shows.'
    )


def get_compiler_version() -> str:
    """Return what ``mmcv.utils.collect_env`` reports for mmcv-lite."""
    return 'n/a'


get_compiling_cuda_version = get_compiler_version


@torch.enable_grad()
def _write_gradients(
    function: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor, outputs: Sequence[Tensor]
) -> None:
    """Recompute ``function(*inputs)``, and copy the gradients of ``inputs`` into ``outputs``."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    gradients = torch.autograd.grad(function(*leaves), leaves, grad)
    for output, gradient in zip(outputs, gradients, strict=True):
        output.copy_(gradient)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """Return the indices of the kept boxes, by descending score."""
    boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return ops.nms(boxes.float(), scores.float(), iou_threshold)


def roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, *argmax: Tensor, **options: Any
) -> None:
    """Write the pooled features into ``output``."""
    output.copy_(_roi_align(features, rois, **options))


def roi_align_backward(grad: Tensor, rois: Tensor, *tensors: Tensor, **options: Any) -> None:
    """Write the features' gradient. ``tensors`` is ``argmax_y, argmax_x, grad_features``."""
    # The op is linear, so the gradient buffer can replace the features as its input.
    _write_gradients(partial(_roi_align, rois=rois, **options), [tensors[2]], grad, tensors[2:])


def _roi_align(
    features: Tensor, rois: Tensor, aligned_height: int, aligned_width: int, **options: Any
) -> Tensor:
    if options.pop('pool_mode') == 0:
        _raise_unsupported("roi_align with pool_mode='max'")
    return ops.roi_align(features, rois, (aligned_height, aligned_width), **options)


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, **options: float
) -> None:
    """Write the unreduced loss into ``output``."""
    output.copy_(_compute_focal_loss(logits, labels, weight, **options))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, grad_logits: Tensor, **options: Any
) -> None:
    """Write the gradient of the summed loss into ``grad_logits``."""
    compute_loss = partial(_compute_focal_loss, labels=labels, weight=weight, **options)
    _write_gradients(compute_loss, [logits], torch.ones_like(logits), [grad_logits])


def _compute_focal_loss(logits: Tensor, labels: Tensor, weight: Tensor, **options: float) -> Tensor:
    # The label num_classes is background.
    targets = F.one_hot(labels, logits.size(1) + 1)[:, :-1].to(logits.dtype)
    loss = ops.sigmoid_focal_loss(logits, targets, **options)
    return loss * weight[labels, None] if weight.numel() else loss


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, points: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    """Return multi-scale deformable attention, computed by mmcv's pure-torch implementation."""
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    return multi_scale_deformable_attn_pytorch(value, shapes, points, weights)


def ms_deform_attn_backward(
    value: Tensor, shapes: Tensor, starts: Tensor, *tensors: Tensor, im2col_step: int
) -> None:
    """Write the gradients of the value, the sampling points and the attention weights."""

    def attend(value: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        return ms_deform_attn_forward(value, shapes, starts, points, weights, im2col_step)

    points, weights, grad, *outputs = tensors
    _write_gradients(attend, [value, points, weights], grad, outputs)


def deform_conv_forward(
    x: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *buffers: Tensor, **options: int
) -> None:
    """Write the deformable convolution into ``output``."""
    output.copy_(_deform_conv(x, offset, weight, options))


def deform_conv_backward_input(x: Tensor, offset: Tensor, *tensors: Tensor, **options: int) -> None:
    """Write the gradients of ``x`` and ``offset``."""
    grad, grad_x, grad_offset, weight, _ = tensors
    conv = partial(_deform_conv, weight=weight, options=options)
    _write_gradients(conv, [x, offset], grad, [grad_x, grad_offset])


def deform_conv_backward_parameters(
    x: Tensor, offset: Tensor, grad: Tensor, grad_weight: Tensor, *buffers: Tensor, **options: int
) -> None:
    """Write the weight's gradient into ``grad_weight``."""
    conv = partial(_deform_conv, x, offset, options=options)
    _write_gradients(conv, [grad_weight], grad, [grad_weight])


def _deform_conv(x: Tensor, offset: Tensor, weight: Tensor, options: dict[str, int]) -> Tensor:
    conv_args = [(options[f'{key}H'], options[f'{key}W']) for key in ('d', 'pad', 'dilation')]
    return ops.deform_conv2d(x, offset, weight, None, *conv_args)


def modulated_deform_conv_forward(*tensors: Tensor, **options: int) -> None:
    """Write the modulated deformable convolution into the output tensor."""
    x, weight, bias, _, offset, mask, output, _ = tensors
    conv = _bind_modulated_conv(options)
    output.copy_(conv(x, offset, weight, mask, bias if options['with_bias'] else None))


def modulated_deform_conv_backward(*tensors: Tensor, **options: int) -> None:
    """Write the gradients of the input, weight, bias, offset and mask."""
    x, weight, _, _, offset, mask, _ = tensors[:7]
    grad_x, grad_weight, grad_bias, grad_offset, grad_mask, grad = tensors[7:]
    outputs = [grad_x, grad_offset, grad_weight, grad_mask]
    _write_gradients(_bind_modulated_conv(options), [x, offset, weight, mask], grad, outputs)
    if options['with_bias']:
        grad_bias.copy_(grad.sum((0, 2, 3)))


def _bind_modulated_conv(options: dict[str, int]) -> Callable[..., Tensor]:
    args = [(options[f'{key}_h'], options[f'{key}_w']) for key in ('stride', 'pad', 'dilation')]
    return lambda x, offset, weight, mask, bias=None: ops.deform_conv2d(
        x, offset, weight, bias, *args, mask=mask
    )
