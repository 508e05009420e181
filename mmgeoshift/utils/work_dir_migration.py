"""Recognise a config that was hashed before the shipped configs honoured ignore regions."""

from typing import Any

_SHIPPED_IOF_THR = 0.5


def list_earlier_configs(config: Any) -> list[Any]:
    """Undo the ignore-region settings that a config inherits from the shipped ones.

    Args:
        config: A config as a dict. It is not modified.

    Returns:
        Two copies: with the zoo's ``ignore_iof_thr=-1``, and without that key.
    """
    return [_revert(config, replacement) for replacement in (dict(ignore_iof_thr=-1), {})]


def _revert(node: Any, replacement: dict[str, int]) -> Any:
    if not isinstance(node, dict):
        return node
    reverted: dict[str, Any] = {}
    for key, value in node.items():
        if key == 'ignore_iof_thr' and value == _SHIPPED_IOF_THR:
            reverted |= replacement
        elif key != 'ignore_regions' and value != dict(ignore_regions=True):
            reverted[key] = _revert(value, replacement)
    return reverted
