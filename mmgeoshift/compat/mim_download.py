"""``mim download mmgeoshift``. mim's own command fails on a model that has no published weights."""

from collections.abc import Sequence
from pathlib import Path

from mmengine.config import Config

from ..utils.errors import GeoShiftError
from ..utils.fileio import write_bytes
from ..utils.paths import CONFIG_ROOT
from .config_text import dump_config


def save_shipped_configs(names: Sequence[str] | None, output_directory: str | Path) -> list[Path]:
    """Write shipped configs, each merged with its bases into one file.

    Args:
        names: Model names, as ``mim search mmgeoshift`` lists them.
        output_directory: Receives ``<name>.py``. It is created if necessary.

    Returns:
        The paths of the written files.
    """
    paths = {path.stem: path for path in CONFIG_ROOT.glob('[!_]*/*.py')}
    if not names:
        raise GeoShiftError(
            'mim download needs --config NAME. `mim search mmgeoshift` lists the names. '
            'mmgeoshift publishes no weights or datasets.'
        )
    if unknown := [name for name in names if name not in paths]:
        raise GeoShiftError(
            f'--config: no such config: {", ".join(unknown)}. '
            '`mim search mmgeoshift` lists the names.'
        )
    outputs = [Path(output_directory, f'{name}.py') for name in names]
    for name, output in zip(names, outputs, strict=True):
        write_bytes(output, dump_config(Config.fromfile(paths[name])).encode())
    return outputs
