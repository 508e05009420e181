"""Checks that raise a specific error where mmengine only logs a problem or ignores it."""

import re
from collections.abc import Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...utils.errors import DivergedError, GeoShiftError
from .state_dict_keys import normalize_keys

HOMOGRAPHIES_KEY = 'homography_neck.homographies'
# Homographies fall back to their `init`, and only training uses the discriminator.
_OPTIONAL_PREFIXES = (HOMOGRAPHIES_KEY, 'domain_discriminator.')
# Unexpected keys that cannot affect a box: mmdet 2's EMA copies, values that the config defines,
# training state, mask heads, and the counters of BatchNorm and of FLOP profilers.
_IGNORED_KEY_PATTERN = re.compile(
    r'^(ema_|data_preprocessor\.|domain_discriminator\.|roi_head\.mask_head\.)|\.loss_\w+\.'
    r'|\b(num_batches_tracked|relative_position_index|attn_mask|total_ops|total_params)$'
)
_REPLACEABLE_KEY_PATTERN = re.compile(r'(neck|\w+_head)\.')


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Raise ``GeoShiftError`` unless a setting has an allowed value.

    Args:
        name: Name of the setting, for the message.
        value: Its value.
        choices: The allowed values.
    """
    if value not in choices:
        raise GeoShiftError(f'{name} must be one of {choices}, not {value!r}')


def check_finite(values: Mapping[str, Tensor | list[Tensor]]) -> None:
    """Raise ``DivergedError`` for the first entry that contains NaN or infinity.

    Args:
        values: Tensors, or lists of tensors, by name.
    """
    for name, value in values.items():
        tensors = value if isinstance(value, list) else [value]
        if not all(torch.isfinite(tensor).all() for tensor in tensors):
            raise DivergedError(name)


def check_finite_losses(outputs: Mapping[str, Any]) -> None:
    """Raise ``DivergedError`` for the first loss that is not finite.

    Args:
        outputs: A model's loss dict. Keys that do not contain ``'loss'`` are ignored.
    """
    # Check the total last, because the name of a term is more informative.
    names = sorted((name for name in outputs if 'loss' in name), key='loss'.__eq__)
    check_finite({name: outputs[name] for name in names})


def check_class_count(model: nn.Module, classes: Sequence[str]) -> None:
    """Raise ``GeoShiftError`` if a bbox head has a different number of classes.

    Args:
        model: A detector.
        classes: The dataset's class names.
    """
    for name, module in model.named_modules():
        count = getattr(module, 'num_classes', len(classes))
        if 'bbox_head' in name and count != len(classes):
            raise GeoShiftError(
                f'Class mismatch: model.{name}.num_classes is {count}, and the dataset lists '
                f'{len(classes)}: {list(classes)}'
            )


def has_mask_head(model: nn.Module) -> bool:
    """Check whether a detector predicts masks.

    Args:
        model: A detector.

    Returns:
        Whether any submodule is named ``mask_head``.
    """
    return any('mask_head' in name for name, _ in model.named_modules())


class LoadReport:
    """Records how the last loaded checkpoint differs from the model.

    Loading is not strict, because stage 2 starts from a checkpoint with no aggregator. Such a
    parameter is an error only if it is used without being trained.

    Attributes:
        loaded: Whether a checkpoint has been loaded.
        unloaded_params: The reason why each parameter or normalization statistic was not loaded.
        unexpected_keys: The checkpoint's tensors that the model does not have.
        non_finite_keys: The loaded tensors that contain NaN or infinity.
    """

    def __init__(self) -> None:
        self.loaded = False
        self.unloaded_params: dict[str, str] = {}
        self.unexpected_keys: list[str] = []
        self.non_finite_keys: list[str] = []
        self._prefix = ''

    def before_load(
        self, model: nn.Module, state_dict: MutableMapping[str, Any], prefix: str
    ) -> None:
        """Reset the report, apply ``normalize_keys`` and record shape mismatches.

        Args:
            model: The model that is about to be loaded.
            state_dict: The checkpoint's state dict. It is modified in place.
            prefix: Prefix of the model's keys in ``state_dict``.
        """
        if not prefix:
            normalize_keys(model, state_dict)
        self.loaded, self._prefix, self.unloaded_params = True, prefix, {}
        for name, tensor in _get_weights(model).items():
            shape = getattr(state_dict.get(prefix + name, tensor), 'shape', ())
            if shape != tensor.shape:
                self.unloaded_params[name] = (
                    f'has shape {tuple(shape)}, expected {tuple(tensor.shape)}'
                )

    def after_load(self, model: nn.Module, result: Any) -> None:
        """Record missing, unexpected and non-finite tensors. This is a load post-hook.

        Args:
            model: The loaded model.
            result: The incompatible keys that torch reports.
        """
        # These keys are known only now, because heads rename legacy keys during loading.
        missing, weights = set(result.missing_keys), _get_weights(model)
        for name in weights:
            if self._prefix + name in missing and not name.startswith(_OPTIONAL_PREFIXES):
                self.unloaded_params.setdefault(name, 'is missing')
        unexpected = {
            key.removeprefix(self._prefix): None
            for key in result.unexpected_keys
            if key.startswith(self._prefix)
        }
        # torch may have listed the root module's unexpected keys before they were normalized.
        normalize_keys(model, unexpected)
        expected = model.state_dict() if unexpected else {}
        self.unexpected_keys = [
            key for key in unexpected if not (key in expected or _IGNORED_KEY_PATTERN.search(key))
        ]
        self.non_finite_keys = [k for k, tensor in weights.items() if not tensor.isfinite().all()]
        # Another buffer may be infinite, as an attention mask is.
        self.non_finite_keys += [
            name
            for name, buffer in model.named_buffers()
            if name not in weights
            and not _IGNORED_KEY_PATTERN.search(name)
            and buffer.isnan().any()
        ]

    def drop_trainable_keys(self, model: nn.Module) -> None:
        """Remove the layers that are being trained from the report.

        Args:
            model: The loaded model.
        """
        if not self.unloaded_params:
            return
        trained = {name for name, param in model.named_parameters() if param.requires_grad}
        trained.intersection_update(self.unloaded_params)
        # A new normalization layer has no statistics yet.
        self.unloaded_params = {
            name: problem
            for name, problem in self.unloaded_params.items()
            if re.sub(r'running_(mean|var)$', 'weight', name) not in trained
        }
        if any(map(_REPLACEABLE_KEY_PATTERN.match, trained)):
            # Fine-tuning replaces the checkpoint's neck or heads.
            self.unexpected_keys = [
                key for key in self.unexpected_keys if not _REPLACEABLE_KEY_PATTERN.match(key)
            ]

    def check_complete(self, checkpoint: str | Path | None = None) -> None:
        """Raise ``GeoShiftError`` for the first tensor in the report.

        Args:
            checkpoint: The checkpoint's path, for the message.
        """
        mismatch = 'does not match the config. Both need the same classes and architecture.'
        if self.non_finite_keys:
            name, problem = self.non_finite_keys[0], 'contains NaN or infinity'
            cause = 'is corrupt, or its training diverged.'
        elif self.unloaded_params:
            name, problem = next(iter(self.unloaded_params.items()))
            if not name.startswith('homography_neck.') or '.running_' in name:
                cause = mismatch
            elif problem == 'is missing':
                cause = (
                    'has no trained aggregator. Train one first (stage 2), or use one without '
                    'weights, such as MeanAggregator.'
                )
            else:
                cause = 'was trained with another num_homographies.'
        elif self.unexpected_keys:
            name, problem, cause = self.unexpected_keys[0], 'is not in the model', mismatch
        else:
            return
        subject = f'{checkpoint}: the checkpoint' if checkpoint else 'The checkpoint'
        raise GeoShiftError(f'{subject} {cause} ({name} {problem}.)')


def _get_weights(model: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and normalization statistics. Other buffers are not learned."""
    weights: dict[str, Tensor] = dict(model.named_parameters())
    for prefix, module in model.named_modules():
        if hasattr(module, 'running_mean'):
            buffers = module.named_buffers(prefix, recurse=False)
            weights.update((k, v) for k, v in buffers if not k.endswith('num_batches_tracked'))
    return weights


def check_weights_loaded(report: LoadReport) -> None:
    """Raise ``GeoShiftError`` if no checkpoint has been loaded.

    Args:
        report: The model's load report.
    """
    if not report.loaded:
        raise GeoShiftError(
            'This stage starts from trained weights, and none were loaded. Set load_from to the '
            "previous stage's checkpoint. MMDetection's own --resume ignores load_from, so "
            'omit it from a first run.'
        )
