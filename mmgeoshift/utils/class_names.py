"""Match class names between an annotation file and a detector."""

import unicodedata
from collections.abc import Sequence

from .errors import GeoShiftError


def match_classes(names: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    """Look up class names, by exact match first and then case-insensitively.

    Args:
        names: The names to look up.
        classes: The known class names.

    Returns:
        The index in ``classes`` of each name, or None where there is no match.
    """
    exact = {name: index for index, name in enumerate(classes)}
    normalized = {_normalize_name(name): index for index, name in enumerate(classes)}
    return [exact.get(name, normalized.get(_normalize_name(name))) for name in names]


def select_labels(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Look up every spelling of the requested classes, so that ``car`` also selects ``Car``.

    Args:
        names: The requested class names.
        classes: The known class names.

    Returns:
        The indices in ``classes`` of all matches, in ascending order.

    Raises:
        GeoShiftError: If a name matches no class.
    """
    known = [_normalize_name(name) for name in classes]
    for name in names:
        if _normalize_name(name) not in known:
            raise GeoShiftError(f'classes: there is no class {name!r}, only {list(classes)}')
    requested = set(map(_normalize_name, names))
    return [label for label, name in enumerate(known) if name in requested]


def _normalize_name(name: str) -> str:
    # macOS stores accented letters in decomposed form (NFD).
    return unicodedata.normalize('NFC', name.strip().casefold())


def list_class_names(classes: str | Sequence[str] | None) -> list[str]:
    """Convert the ``classes`` of a config or a checkpoint to a list.

    Args:
        classes: Names, None, or one name, as ``('car')`` without a comma gives.
    """
    return [classes] if isinstance(classes, str) else list(classes or ())
