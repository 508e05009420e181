"""Load checkpoints without running any code in them.

mmengine calls a bare ``torch.load``. For a URL, that executes any pickled code. For a path, it
rejects the log history and the numpy values in every training checkpoint. This loader is
weights-only, with those types allowed. It is registered for paths. For URLs, ``load_url`` is
patched, because schemes such as ``open-mmlab://`` call it without a registry lookup.

The config text in a checkpoint is dropped, because ``Runner.resume`` and an inferencer without a
config execute it. Parsing it as a literal would not help: ``type`` can name any callable.
"""

import io
import pickle
from collections import Counter, OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlparse

import mmengine.runner.checkpoint
import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from ..utils.errors import GeoShiftError
from ..utils.fileio import FORMAT_KEY, FORMAT_VERSION, check_format_version


def _get_history_method(owner: object, name: str) -> Any:
    """Replace ``getattr``, through which a crafted file could execute arbitrary code."""
    if owner is not HistoryBuffer or name not in ('min', 'max', 'current', 'mean'):
        raise pickle.UnpicklingError(f'attribute {name!r} is not allowed')
    return getattr(HistoryBuffer, name)


def _get_safe_globals() -> dict[str, Any]:
    """Map each allowed global's pickled name to its value."""
    dtypes = {type(np.dtype(code)) for code in '?bBhHiIlLqQefd'}
    classes = (HistoryBuffer, ConfigDict, np.ndarray, np.dtype, *dtypes)
    builders: Any = (np.empty(0).__reduce__()[0], np.float64(0).__reduce__()[0])
    return {
        **{f'{cls.__module__}.{cls.__name__}': cls for cls in classes},
        'builtins.getattr': _get_history_method,
        # Files saved under numpy 1 name `core`, and those under numpy 2 `_core`.
        **{f'numpy.{c}.multiarray.{b.__name__}': b for b in builders for c in ('core', '_core')},
    }


class _SafeUnpickler(pickle.Unpickler):
    """Reads the non-zip format of many zoo files, which torch's weights-only mode rejects."""

    def find_class(self, module: str, name: str) -> Any:
        """Return an allowed global."""
        allowed = {
            **_get_safe_globals(),
            'collections.OrderedDict': OrderedDict,
            'collections.Counter': Counter,
            '_codecs.encode': _encode_latin1,
            'torch.Size': torch.Size,
            'torch._utils._rebuild_tensor_v2': torch._utils._rebuild_tensor_v2,
            'torch._utils._rebuild_parameter': torch._utils._rebuild_parameter,
        }
        key = f'{module}.{name}'.replace('__builtin__.', 'builtins.')
        if key not in allowed:
            raise pickle.UnpicklingError(f'global {key} is not allowed')
        return allowed[key]


def _encode_latin1(text: str, codec: str) -> bytes:
    """Replace ``_codecs.encode``, which pickle protocol 2 uses to store bytes."""
    return text.encode('latin1')


def _load_weights_only(path: Path, map_location: Any) -> Any:
    with path.open('rb') as file:
        is_zip = file.read(2) == b'PK'
    if is_zip:
        allowed = [(value, name) for name, value in _get_safe_globals().items()]
        with torch.serialization.safe_globals(allowed):  # type: ignore[arg-type]
            return torch.load(path, map_location=map_location, weights_only=True)
    module = SimpleNamespace(__name__='pickle', Unpickler=_SafeUnpickler)
    module.load = lambda file, **kwargs: _SafeUnpickler(file, **kwargs).load()
    # From memory, or torch would first try to unpack the file as a tar archive.
    return torch.load(io.BytesIO(path.read_bytes()), map_location, module, weights_only=False)


def load_from_local(filename: str, map_location: Any = None) -> dict[str, Any]:
    """Load a checkpoint file without executing any code in it.

    Args:
        filename: Path of the checkpoint.
        map_location: As for ``torch.load``.

    Returns:
        The checkpoint, without any config text.
    """
    path = Path(filename).expanduser()
    if not path.is_file():
        raise MissingCheckpointError(f'{filename}: no such checkpoint file')
    try:
        checkpoint = _load_weights_only(path, map_location)
    except Exception as error:  # An unpickler can raise any exception on corrupt data.
        raise GeoShiftError(
            f'{filename}: cannot be read as a checkpoint. It is corrupt, or it contains Python '
            'objects other than weights and training state, which are never loaded.'
        ) from error
    meta = _get_dict(checkpoint, 'meta')
    check_format_version(meta.get(FORMAT_KEY, FORMAT_VERSION), filename)
    for section in (meta, _get_dict(_get_dict(checkpoint, 'message_hub'), 'runtime_info')):
        section.pop('config', None)
        section.pop('cfg', None)
    return checkpoint


def _get_dict(parent: Any, key: str) -> dict[str, Any]:
    value = parent.get(key) if isinstance(parent, dict) else None
    return value if isinstance(value, dict) else {}


def _load_url(
    url: str, model_dir: str | None = None, map_location: Any = None, progress: bool = True
) -> dict[str, Any]:
    """Download into torch's cache, as mmengine does, and load the file weights-only."""
    cache_dir = model_dir or Path(torch.hub.get_dir(), 'checkpoints')
    path = Path(cache_dir, Path(urlparse(url).path).name)
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path), progress=progress)
        except OSError as error:
            raise GeoShiftError(f'{url}: cannot download the checkpoint: {error}') from error
    return load_from_local(str(path), map_location)


class MissingCheckpointError(GeoShiftError, FileNotFoundError):
    """A ``FileNotFoundError`` too, since callers of mmengine's loader may catch that."""


CheckpointLoader.register_scheme('', load_from_local, force=True)
mmengine.runner.checkpoint.load_url = _load_url
