"""Schema of a config's ``ptl`` key. docs/ptl.md describes each setting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
    TypeAdapter,
    ValidationError,
    WrapValidator,
    model_validator,
)

from ..utils.errors import GeoShiftError
from .cyclegan import MIN_CROP_SIZE
from .methods import METHODS


def _preserve_int(value: Any, validate: Callable[[Any], float]) -> float:
    """Do not convert an int, so that summary.json repeats the config's value."""
    number = validate(value)
    return value if type(value) is int else number


_Count = Annotated[StrictInt, Field(ge=1, le=10**6)]
_EpochCount = Annotated[StrictInt, Field(ge=1, le=10**5)]
_Scale = Annotated[StrictInt, Field(ge=32, le=4096)]
_Scales = Annotated[Sequence[_Scale], Field(min_length=1, max_length=16), AfterValidator(list)]
_PositiveNumber = Annotated[
    float,
    Field(strict=True, gt=0, allow_inf_nan=False),
    WrapValidator(_preserve_int),
]


@dataclass(frozen=True)
class _Section:
    @model_validator(mode='before')
    @classmethod
    def _check_keys(cls, value: Any) -> dict[str, Any]:
        keys = [field.name for field in fields(cls)]
        if not isinstance(value, Mapping):
            raise ValueError(f'expected a dict of {", ".join(keys)}, got {value!r}')
        if unknown := [key for key in value if key not in (*keys, '_delete_')]:
            raise ValueError(f'unknown key {unknown[0]!r}. The keys are {", ".join(keys)}')
        return {key: value[key] for key in keys if key in value}


@dataclass(frozen=True)
class PoolSettings(_Section):
    """``ptl.pool``: the synthetic images, their annotations and their training pipeline."""

    ann_file: StrictStr
    images: StrictStr
    masks: StrictStr | None = None
    pipeline: Annotated[list[Any], Field(strict=True)] | None = None


@dataclass(frozen=True)
class GapSettings(_Section):
    """``ptl.gap``: how the domain gap is measured."""

    metric: Literal['mahalanobis', 'euclidean'] = 'mahalanobis'
    scales: _Scales = (128, 256, 384, 512)
    candidates: _Count | None = 5


@dataclass(frozen=True)
class SelectionSettings(_Section):
    """``ptl.selection``: how pool images are sampled, given their gaps."""

    strategy: Literal['weighted', 'close', 'mid', 'far', 'random'] = 'weighted'
    tau: _PositiveNumber = 5.0


@dataclass(frozen=True)
class TranslationSettings(_Section):
    """``ptl.translation``: the CycleGAN's architecture and training schedule."""

    size: Annotated[StrictInt, Field(ge=MIN_CROP_SIZE, le=1024, multiple_of=4)] = 256
    channels: Annotated[StrictInt, Field(ge=1, le=512)] = 64
    blocks: Annotated[StrictInt, Field(ge=1, le=64)] = 9
    epochs: _EpochCount = 100
    batch_size: Annotated[StrictInt, Field(ge=1, le=1024)] = 8
    lr: _PositiveNumber = 2e-4
    warm_epochs: _EpochCount | None = None


@dataclass(frozen=True)
class PTLSettings(_Section):
    """The whole ``ptl`` key."""

    pool: PoolSettings
    method: Literal[*METHODS] = 'whole_pool'  # type: ignore[valid-type]
    shots: _Count | None = None
    rounds: Annotated[StrictInt, Field(ge=1, le=1000)] = 5
    per_round: _Count = 100
    round_share: _PositiveNumber = 0.2
    pretrain_share: _PositiveNumber | None = 3.0
    restart: StrictBool = False
    paste: StrictBool = True
    gap: GapSettings = GapSettings()
    selection: SelectionSettings = SelectionSettings()
    translation: TranslationSettings | None = None


def parse_settings[Section](schema: type[Section], value: Any, key: str) -> Section:
    """Validate a config entry against a dataclass of this module.

    Args:
        schema: The dataclass to build.
        value: The config entry.
        key: The entry's name, which prefixes the key in an error message.

    Returns:
        The settings, with defaults filled in.
    """
    try:
        return TypeAdapter(schema).validate_python(value)
    except ValidationError as errors:
        error = errors.errors()[0]
        message = error['msg'].removeprefix('Value error, ')
        if error['type'] not in ('missing', 'value_error'):
            message += f', got {error["input"]!r}'
        raise GeoShiftError(f'{".".join(map(str, (key, *error["loc"])))}: {message}') from None
