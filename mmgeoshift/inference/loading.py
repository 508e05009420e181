"""Load a config and a checkpoint into a ``Predictor``, and validate them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.models.detectors import SemiBaseDetector
from mmdet.registry import DATASETS, MODELS
from mmengine.config import Config
from mmengine.registry import init_default_scope
from mmengine.runner import CheckpointLoader
from torch import nn

from ..models.utils.checks import LoadReport, check_class_count
from ..models.utils.state_dict_keys import normalize_keys
from ..utils.class_names import list_class_names
from ..utils.config_utils import get_inner_dataset, get_type_name, read_detector_config
from ..utils.dist_utils import resolve_device
from ..utils.errors import GeoShiftError
from .predictor import Predictor


def load_detector(
    config: str | Path,
    checkpoint: str | Path,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> Predictor:
    """Load a detector as mmdet's ``init_detector`` does, but reject a mismatched checkpoint.

    Args:
        config: The path of the config file.
        checkpoint: The path or URL of the checkpoint.
        device: A torch device name. Defaults to CUDA if it is available, else the CPU.
        cfg_options: Overrides of config values, by dotted key.

    Returns:
        The detector, in evaluation mode. Of a semi-supervised detector such as ``SoftTeacher``, it
        is the inner one that ``semi_test_cfg.predict_on`` selects.

    Raises:
        GeoShiftError: If a tensor is missing, unexpected, of another shape or not finite, or if
            the classes differ.
    """
    cfg = read_detector_config(config, cfg_options or {})
    init_default_scope(cfg.get('default_scope') or 'mmdet')
    torch_device = resolve_device(device)
    loaded = read_checkpoint(checkpoint)
    branch = _unwrap_semi_supervised(cfg)
    classes = _resolve_classes(cfg, _get_stored_classes(loaded, checkpoint), checkpoint)
    detector = Predictor(cfg, classes, torch_device)
    check_class_count(detector.model, classes)
    normalize_keys(detector.model, loaded['state_dict'], branch)
    load_weights(detector.model, loaded['state_dict']).check_complete(checkpoint)
    return detector


def read_checkpoint(checkpoint: str | Path) -> dict[str, Any]:
    """Read a checkpoint or a bare state dict.

    Args:
        checkpoint: A path or URL.

    Returns:
        A dict with the key ``state_dict``, on the CPU.
    """
    loaded = CheckpointLoader.load_checkpoint(str(checkpoint), map_location='cpu')
    if not (isinstance(loaded, dict) and 'state_dict' in loaded):
        loaded = dict(state_dict=loaded)
    if not isinstance(state_dict := loaded['state_dict'], dict):
        raise GeoShiftError(f'{checkpoint}: expected a state_dict, got {type(state_dict).__name__}')
    return loaded


def load_weights(model: nn.Module, state_dict: dict[str, Any]) -> LoadReport:
    """Load the tensors whose names and shapes match the model's.

    Args:
        model: A detector.
        state_dict: A checkpoint's state dict. It is modified in place.

    Returns:
        The missing, mismatched, unexpected and non-finite tensors, for the caller to check.
    """
    report = LoadReport()
    report.before_load(model, state_dict, '')
    for key, tensor in model.state_dict().items():
        if key in state_dict and getattr(state_dict[key], 'shape', None) != tensor.shape:
            del state_dict[key]  # torch raises for these, also with strict=False.
    report.after_load(model, model.load_state_dict(state_dict, strict=False))
    return report


def _unwrap_semi_supervised(cfg: Config) -> str:
    """Replace a semi-supervised ``cfg.model`` by its detector, and return the predicting branch."""
    model = cfg.model
    model_class = MODELS.get(model.type) if isinstance(model.type, str) else model.type
    if not (isinstance(model_class, type) and issubclass(model_class, SemiBaseDetector)):
        return 'teacher'
    cfg.model = model.detector
    # At test time, only the outer detector's preprocessor runs.
    if preprocessor := model.get('data_preprocessor'):
        cfg.model.data_preprocessor = preprocessor.get('data_preprocessor', preprocessor)
    # These components require the attributes `teacher` and `student`.
    hooks = cfg.get('custom_hooks') or ()
    cfg.custom_hooks = [hook for hook in hooks if get_type_name(hook) != 'MeanTeacherHook']
    if cfg.get('val_cfg'):
        cfg.val_cfg = dict(type='ValLoop')
    predict_on = (model.get('semi_test_cfg') or {}).get('predict_on', 'teacher')
    return 'teacher' if predict_on == 'teacher' else 'student'


def check_inference(detector: Predictor, image: np.ndarray, config: str | Path) -> None:
    """Run the detector on one frame, so that it fails before any long computation.

    Args:
        detector: The detector to check.
        image: A BGR frame of shape (H, W, 3).
        config: The path of the detector's config, for the error message.

    Raises:
        GeoShiftError: If inference raises any exception.
    """
    try:
        detector.detect(image)
    except Exception as error:  # A zoo model may raise anything, as SSD does in MMDetection 3.3.
        cause = f'{type(error).__name__}: {error}'
        raise GeoShiftError(f'{config}: the detector fails on the first frame. {cause}') from error


def _get_stored_classes(loaded: Mapping[str, Any], checkpoint: str | Path) -> list[str]:
    """Return the class names in a checkpoint's ``meta``, or an empty list."""

    def get_entry(parent: Mapping[str, Any], key: str, kind: Any, expected: str) -> Any:
        if not isinstance(value := parent.get(key), kind | None):
            raise GeoShiftError(
                f'{checkpoint}: {key} must be {expected}, got {type(value).__name__}'
            )
        return value or {}

    meta = get_entry(loaded, 'meta', Mapping, 'a dict')
    dataset_meta = get_entry(meta, 'dataset_meta', Mapping, 'a dict')
    return list_class_names(
        get_entry(dataset_meta, 'classes', Sequence, 'a list of names')
        or get_entry(meta, 'CLASSES', Sequence, 'a list of names')
    )


def _resolve_classes(cfg: Config, classes: list[str], checkpoint: str | Path) -> Sequence[str]:
    """Take the class names from the checkpoint, else the config, else the dataset class."""
    dataset = get_inner_dataset(cfg.test_dataloader)
    cfg_classes = list_class_names((dataset.get('metainfo') or {}).get('classes'))
    if classes and cfg_classes and cfg_classes != classes:
        raise GeoShiftError(
            f'Class mismatch: {checkpoint} was trained on {classes}, and the config lists '
            f'{cfg_classes}'
        )
    return (
        classes or cfg_classes or DATASETS.build(dict(dataset, lazy_init=True)).metainfo['classes']
    )
