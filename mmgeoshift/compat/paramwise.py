"""Make a ``custom_keys`` entry that matches nothing an error for ``AdamSGD``.

mmengine ignores such a key, and an optimizer sees only the finished groups. mmdet's registry is
searched before mmengine's, so this subclass shadows the default there. It changes nothing
for other optimizers.
"""

from mmdet.registry import OPTIM_WRAPPER_CONSTRUCTORS
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from torch import nn

from ..utils.config_utils import get_type_name
from ..utils.errors import GeoShiftError


@OPTIM_WRAPPER_CONSTRUCTORS.register_module(name='DefaultOptimWrapperConstructor')
class KeyCheckingConstructor(DefaultOptimWrapperConstructor):
    """mmengine's default constructor, with a check of ``paramwise_cfg.custom_keys``."""

    def __call__(self, model: nn.Module) -> OptimWrapper:
        """Build the optimizer wrapper of ``model``."""
        if get_type_name(self.optimizer_cfg) == 'AdamSGD':
            names = [name for name, _ in model.named_parameters(remove_duplicate=False)]
            for key in self.paramwise_cfg.get('custom_keys', {}):
                if not any(key in name for name in names):
                    raise GeoShiftError(
                        f'paramwise_cfg.custom_keys: {key!r} matches no parameter of the model'
                    )
        return super().__call__(model)
