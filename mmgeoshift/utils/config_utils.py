"""Load configs and inspect their entries."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine.config import Config

from .errors import GeoShiftError


def get_type_name(cfg: Mapping[str, Any]) -> str:
    """Return the class name of a component config, without its scope.

    Args:
        cfg: A dict whose ``type`` is a class, a name or ``'scope.name'``.
    """
    return getattr(cfg['type'], '__name__', cfg['type']).rpartition('.')[2]


def list_schedulers(schedule: Any) -> list[dict[str, Any]]:
    """Return a shallow copy of each scheduler config.

    Args:
        schedule: A ``param_scheduler``: one dict, a list of dicts or None.
    """
    return [dict(cfg) for cfg in (schedule if isinstance(schedule, list) else [schedule]) if cfg]


def remove_annotation_transforms(pipeline: Iterable[Any]) -> list[Any]:
    """Return the transforms that neither load nor filter annotations.

    Args:
        pipeline: Transform configs.
    """
    return [transform for transform in pipeline if 'Annotations' not in get_type_name(transform)]


def get_inner_dataset(dataloader: Any) -> Any:
    """Return the config of the first dataset inside any dataset wrappers.

    Args:
        dataloader: A dataloader config.
    """
    dataset = dataloader.dataset
    while 'pipeline' not in dataset:
        dataset = dataset.datasets[0] if 'datasets' in dataset else dataset.dataset
    return dataset


def resolve_config_path(path: str | Path) -> Path:
    """Return the file that a config argument refers to.

    Args:
        path: A file path, ``mmdet::<path>`` or ``mmgeoshift::<path>``.

    Raises:
        GeoShiftError: If there is no such file.
    """
    file = Path(path).expanduser()
    if str(path).startswith(('mmdet::', 'mmgeoshift::')):
        with suppress(FileNotFoundError, ValueError):  # Reported below.
            file = Path(Config._get_cfg_path(str(path), '')[0])
    if not file.is_file():
        raise GeoShiftError(f'{path}: no such config file')
    return file


def read_config(path: str | Path, options: Mapping[str, Any]) -> Config:
    """Load a config.

    Args:
        path: A file path, ``mmdet::<path>`` or ``mmgeoshift::<path>``.
        options: Overrides by dotted key, as for ``Config.merge_from_dict``.

    Returns:
        The config with ``options`` applied.
    """
    file = resolve_config_path(path)
    try:
        cfg = Config.fromfile(file)
        cfg.merge_from_dict(dict(options))
    except Exception as error:  # A config is executed, and may raise anything.
        raise GeoShiftError(f'{path}: cannot be read as a config: {error}') from error
    return cfg


def read_detector_config(path: str | Path, options: Mapping[str, Any]) -> Config:
    """Load a config that has a ``model`` and a test pipeline.

    Args:
        path: As for :func:`read_config`.
        options: As for :func:`read_config`.

    Returns:
        The config, whose ``test_dataloader`` defaults to its ``val_dataloader``.
    """
    cfg = read_config(path, options)
    if not cfg.get('test_dataloader'):
        cfg.test_dataloader = cfg.get('val_dataloader')
    for key in ('model', 'test_dataloader'):
        if not cfg.get(key):
            raise GeoShiftError(f'{path}: the config has no {key}')
    return cfg


def get_third_party_imports(cfg: Config) -> list[str]:
    """Return the modules in ``custom_imports`` that are not part of mmgeoshift.

    Args:
        cfg: A config, with or without ``custom_imports``.
    """
    imports = (cfg.get('custom_imports') or {}).get('imports') or []
    names = [imports] if isinstance(imports, str) else imports
    return [name for name in names if name.partition('.')[0] != 'mmgeoshift']


def has_flip(cfg: Config) -> bool:
    """Return whether the training pipeline of ``cfg`` mirrors images."""
    return 'Flip' in str(cfg.get('train_dataloader'))
