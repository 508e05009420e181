"""Write a detector's config and checkpoint, with only what inference and evaluation need."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..compat.config_text import dump_config
from ..utils.config_utils import get_inner_dataset, get_third_party_imports
from ..utils.fileio import write_bytes, write_checkpoint
from .predictor import Predictor

_COPIED_KEYS = ('custom_imports', 'model', 'tta_model', 'tta_pipeline')
_LOADER_KEYS = ('batch_size', 'num_workers', 'persistent_workers', 'sampler', 'collate_fn')
# Any other string argument of a dataset or a metric may be a path or a credential.
_PUBLIC_KEYS = (
    *('type', '_scope_', 'pipeline', 'batch_shapes_cfg'),
    *('metric', 'metric_items', 'eval_mode', 'prefix', 'collect_device'),
)
_STORAGE_KEYS = ('backend_args', 'file_client_args')
_WEIGHT_PATH_KEYS = ('pretrained', 'checkpoint_path', 'teacher_ckpt')


def make_standalone_config(cfg: Config) -> Config:
    """Remove the import of this package.

    Args:
        cfg: The config of an MMDetection detector. It is not modified.

    Returns:
        A copy for which ``save_detector`` writes a config that needs no mmgeoshift.
    """
    cfg = copy.deepcopy(cfg)
    cfg.custom_imports = dict(imports=get_third_party_imports(cfg))
    return cfg


def build_inference_config(cfg: Config, classes: Sequence[str]) -> Config:
    """Extract the model, test pipeline and metric of a config.

    Args:
        cfg: A config with ``model`` and ``test_dataloader``. It is not modified.
        classes: The detector's class names.

    Returns:
        A config without training settings, loggers, storage backends, and paths of data or
        weights. ``mim test`` takes the data paths from ``--cfg-options``.
    """
    cfg = Config(cfg.to_dict())  # Converts the imported classes of a lazy config to names.
    source = get_inner_dataset(cfg.test_dataloader)
    dataset = {k: v if k in _PUBLIC_KEYS else _clear_strings(v) for k, v in source.items()}
    palette = (source.get('metainfo') or {}).get('palette')
    dataset['metainfo'] = dict(classes=tuple(classes)) | (dict(palette=palette) if palette else {})
    loader = {key: value for key, value in cfg.test_dataloader.items() if key in _LOADER_KEYS}
    loader.setdefault('sampler', dict(type='DefaultSampler', shuffle=False))
    evaluator = cfg.get('test_evaluator') or cfg.get('val_evaluator')
    hooks = dict(visualization=dict(type='mmdet.DetVisualizationHook'))
    imports = (cfg.get('custom_imports') or {}).get('imports') or ()
    if 'mmgeoshift' in ([imports] if isinstance(imports, str) else imports):
        hooks['guard'] = dict(type='mmdet.GeoShiftGuard')
    content = dict(
        {key: cfg[key] for key in _COPIED_KEYS if key in cfg},
        default_scope=cfg.get('default_scope') or 'mmdet',
        default_hooks=hooks,
        test_cfg=cfg.get('test_cfg') or dict(type='TestLoop'),
        test_dataloader=dict(loader, dataset=dataset),
        test_evaluator=_remove_metric_paths(evaluator or dict(type='CocoMetric')),
        visualizer=dict(type='mmdet.DetLocalVisualizer', name='visualizer'),
    )
    return Config(remove_file_references(content))


def _clear_strings(value: Any) -> Any:
    """Keep the keys, since a dataset class may require them."""
    if isinstance(value, Mapping):
        return {key: _clear_strings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_clear_strings, value))
    return '' if isinstance(value, str | Path) else value


def _remove_metric_paths(evaluator: Any) -> Any:
    if isinstance(evaluator, list | tuple):
        return [_remove_metric_paths(metric) for metric in evaluator]
    if 'metrics' in evaluator:
        return _remove_metric_paths(evaluator['metrics'])
    return {
        key: value
        for key, value in evaluator.items()
        # format_only requires outfile_prefix, which is a path.
        if key in _PUBLIC_KEYS or (key != 'format_only' and _clear_strings(value) == value)
    }


def remove_file_references(value: Any) -> Any:
    """Remove storage backends and initial weights at any depth."""
    if isinstance(value, list | tuple):
        return type(value)(map(remove_file_references, value))
    if not isinstance(value, Mapping):
        return value
    if isinstance(path := value.get('teacher_config'), str):  # Of a distillation detector.
        value = dict(value, teacher_config=dict(model=Config.fromfile(path).to_dict()['model']))
    return {
        key: remove_file_references(item)
        for key, item in value.items()
        if key not in _STORAGE_KEYS
        and not (key in _WEIGHT_PATH_KEYS and isinstance(item, str | Path))
        and not (key == 'init_cfg' and 'checkpoint' in str(item))
    }


def save_detector(detector: Predictor, cfg: Config, stem: Path) -> None:
    """Write a config, and a checkpoint that ``torch.load`` reads with ``weights_only=True``.

    Args:
        detector: Provides the weights and the class names.
        cfg: The detector's config. The result of ``build_inference_config`` is written.
        stem: The output path without a suffix. ``.py`` and ``.pth`` are added.
    """
    save_weights(detector, stem.with_suffix('.pth'))
    text = dump_config(build_inference_config(cfg, detector.classes))
    write_bytes(stem.with_suffix('.py'), text.encode())


def save_weights(detector: Predictor, path: Path) -> None:
    """Write a checkpoint whose only metadata are the class names and the format version.

    Args:
        detector: Provides the weights and the class names.
        path: The output file.
    """
    state_dict = detector.model.state_dict()
    # Update in place to keep state_dict._metadata, whose versions the heads read when loading.
    state_dict.update({key: value.cpu().contiguous() for key, value in state_dict.items()})
    meta = dict(dataset_meta=dict(classes=detector.classes))
    write_checkpoint(path, dict(state_dict=state_dict, meta=meta))
