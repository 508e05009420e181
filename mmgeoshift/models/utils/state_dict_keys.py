"""Remove the prefixes that wrappers add to the keys of a detector's state dict."""

import re
from collections.abc import MutableMapping
from typing import Any

from torch import nn

# DistributedDataParallel wraps the detector, and torch.compile may wrap any submodule.
_WRAPPER_PATTERN = re.compile(r'^(?:(?:module|_orig_mod)(?:\.|$))+|\._orig_mod(?=\.|$)')
_BRANCHES = {'teacher', 'student'}


def normalize_keys(
    model: nn.Module, state_dict: MutableMapping[str, Any], branch: str = 'teacher'
) -> None:
    """Rename the keys of a checkpoint to those of the unwrapped detector, in place.

    Args:
        model: The detector that will load ``state_dict``.
        state_dict: The checkpoint's state dict.
        branch: The detector to keep, ``'teacher'`` or ``'student'``, if ``state_dict`` is from
            one of mmdet's semi-supervised detectors and ``model`` is a single detector.
    """
    if any('_orig_mod' in name for name, _ in model.named_modules()):
        return
    roots = {_WRAPPER_PATTERN.sub('', str(key)).partition('.')[0] for key in state_dict}
    has_branches = roots >= _BRANCHES and not hasattr(model, branch)
    # _metadata has each module's version, which decides whether a head renames legacy keys.
    for mapping in (state_dict, getattr(state_dict, '_metadata', {})):
        items = [(_WRAPPER_PATTERN.sub('', str(key)), value) for key, value in mapping.items()]
        mapping.clear()
        for key, value in items:
            root, _, remainder = key.partition('.')
            if not (has_branches and root in _BRANCHES):
                mapping[key] = value
            elif root == branch:
                mapping[remainder] = value
