"""An optimizer that applies Adam to the homographies and SGD to the other parameters."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from mmdet.registry import OPTIMIZERS

from ...utils.config_utils import get_type_name
from ...utils.errors import GeoShiftError


@OPTIMIZERS.register_module()
class AdamSGD(torch.optim.Optimizer):
    """Update the groups tagged ``optimizer='adam'`` with Adam, and the others with SGD.

    As a single optimizer, it works with mmengine's AMP, accumulation, clipping and resume.
    Adam reads its own keys, so a schedule on ``lr`` affects only SGD. Tag parameters with::

        paramwise_cfg=dict(custom_keys={'homography_neck.homographies': dict(optimizer='adam')})

    Args:
        params: Parameter groups. At least one must be tagged for Adam.
        lr, momentum, weight_decay, nesterov: As in ``torch.optim.SGD``.
        adam_lr, betas, eps: As in ``torch.optim.Adam``, which runs without weight decay.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        adam_lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        values = dict(lr=lr, momentum=momentum, weight_decay=weight_decay, adam_lr=adam_lr, eps=eps)
        for name, value in values.items():
            if not value >= 0:
                raise GeoShiftError(f'AdamSGD: {name} must be non-negative, not {value}')
        super().__init__(params, dict(values, nesterov=nesterov, betas=betas, optimizer='sgd'))
        tags = {group['optimizer'] for group in self.param_groups}
        if unknown := tags - {'adam', 'sgd'}:
            raise GeoShiftError(f"AdamSGD: `optimizer` must be 'adam' or 'sgd', not {unknown}")
        if 'adam' not in tags:
            raise GeoShiftError(
                'AdamSGD: no trainable parameter is tagged for Adam. Add to optim_wrapper: '
                "paramwise_cfg=dict(custom_keys={'homography_neck.homographies': "
                "dict(optimizer='adam')})"
            )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each group with its algorithm, and return the result of ``closure``."""
        loss = torch.enable_grad()(closure)() if closure else None
        # Bound anew at each step, because load_state_dict replaces the groups and the state.
        sgd, adam = torch.optim.SGD([torch.empty(0)]), torch.optim.Adam([torch.empty(0)])
        sgd.state = adam.state = self.state
        sgd.param_groups, adam.param_groups = [], []
        for group in self.param_groups:
            if group['optimizer'] == 'adam':
                lr = group['adam_lr'] * group.get('lr_mult', 1.0)
                adam.param_groups.append(adam.defaults | group | dict(lr=lr, weight_decay=0.0))
            else:
                sgd.param_groups.append(sgd.defaults | group)
        sgd.step()
        adam.step()
        return loss


def enable_fused_adam(optim_wrapper: Mapping[str, Any]) -> dict[str, Any]:
    """Select the fused kernel of Adam or AdamW, which is much faster on a CPU.

    Args:
        optim_wrapper: Config of an optimizer wrapper. Its own ``fused`` or ``foreach`` is kept.

    Returns:
        A shallow copy of the config. Other optimizers are unchanged.
    """
    optimizer = optim_wrapper.get('optimizer')
    if optimizer and get_type_name(optimizer) in ('Adam', 'AdamW'):
        return dict(optim_wrapper, optimizer={'fused': not optimizer.get('foreach'), **optimizer})
    return dict(optim_wrapper)
