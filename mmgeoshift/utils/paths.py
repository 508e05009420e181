"""Paths of the shipped configs."""

from pathlib import Path

from .errors import GeoShiftError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the configs in .mim, and an editable install has them in the checkout.
_INSTALLED = _PACKAGE / '.mim' / 'configs'
CONFIG_ROOT = _INSTALLED if _INSTALLED.is_dir() else _PACKAGE.parent / 'configs'


def config_path(name: str) -> str:
    """Return the absolute path of a shipped config.

    Args:
        name: Path relative to ``configs/``, such as ``'stages/aggregator.py'``.

    Returns:
        The file that ``mmgeoshift::<name>`` refers to.
    """
    if not (CONFIG_ROOT / name).is_file():
        raise GeoShiftError(f'{name}: no such config in {CONFIG_ROOT}')
    return str(CONFIG_ROOT / name)
