"""Check an installation, in dependency order. It runs even where ``import mmgeoshift`` fails."""

import shlex
import sys
import warnings
from collections.abc import Callable
from importlib import import_module, metadata, util

_PIP = f'{shlex.quote(sys.executable)} -m pip'
_MMCV_LITE_FIX = f'{_PIP} uninstall -y mmcv mmcv-lite && {_PIP} install "mmcv-lite>=2.1,<2.2"'
_MMGEOSHIFT_FIX = f'{_PIP} install --force-reinstall --no-deps .    # in a clone of mmgeoshift'


def _get_version(module: str) -> str:
    return str(import_module(module).__version__)


def _find_distributions(*names: str) -> list[str]:
    installed = {dist.metadata.get('Name', '') for dist in metadata.distributions()}
    return sorted(name for name in installed if name.lower().replace('_', '-') in names)


def _list_devices() -> list[str]:
    return ['cpu', 'cuda'] if import_module('torch').cuda.is_available() else ['cpu']


def _require(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def _check_torch() -> str:
    devices = ' and '.join(_list_devices())
    return f'{_get_version("torch")}, torchvision {_get_version("torchvision")}, on {devices}'


def _check_numpy() -> str:
    import_module('torch').zeros(1).numpy()
    return _get_version('numpy')


def _check_mmengine() -> str:
    from mmengine.utils import get_installed_path

    get_installed_path('mmengine')  # Called for _base_ = 'mmdet::...'.
    return _get_version('mmengine')


def _check_mmcv() -> str:
    builds = _find_distributions('mmcv', 'mmcv-lite', 'mmcv-full', 'onedl-mmcv')
    _require(len(builds) < 2, f'{" and ".join(builds)} overwrite each other')
    return ' '.join([*builds, _get_version('mmcv')])


def _check_mmcv_ops() -> str:
    _require(util.find_spec('mmcv._ext'), "neither compiled ops nor mmgeoshift's fallback is found")
    return 'found'


def _check_nms() -> str:
    import torch
    from mmcv.ops import nms

    for device in _list_devices():
        boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]], device=device)
        kept = nms(boxes, boxes.new_tensor([0.8, 0.9, 0.7]), 0.5)[1].tolist()
        _require(kept == [1, 2], f'kept indices {kept} on {device}, expected [1, 2]')
    return 'correct'


def _check_roi_align() -> str:
    import torch
    from mmcv.ops import RoIAlign

    for device in _list_devices():
        ramp = torch.arange(8.0, device=device).expand(1, 1, 8, 8).contiguous()
        pooled = RoIAlign((1, 2))(ramp, ramp.new_tensor([[0, 2, 2, 6, 6]])).flatten()
        expected = ramp.new_tensor([2.5, 4.5])
        _require(pooled.allclose(expected), f'wrong output {pooled} on {device}')
    return 'correct'


def _check_model() -> str:
    from mmgeoshift.apis import run_smoke_test

    for device in _list_devices():
        run_smoke_test(device)
    return 'trains and predicts'


def _describe_onnx_extra() -> str:
    from mmgeoshift.inference.onnx_predictor import has_onnx_packages

    if has_onnx_packages():
        return 'installed'
    return 'not installed. It needs Python 3.14 and the extra [onnx]'


def _get_opencv_fix(error: Exception) -> str:
    if '.so' in str(error):
        return 'apt-get install libgl1 libglib2.0-0'
    return f'{_PIP} install --force-reinstall opencv-python "numpy=={_get_version("numpy")}"'


def _get_mmcv_fix(error: Exception) -> str:
    if _find_distributions('onedl-mmengine'):  # The fork has its own mmcv, and no lite build.
        return f'{_PIP} install --force-reinstall --no-deps --no-build-isolation onedl-mmcv'
    return _MMCV_LITE_FIX


def _get_mmdet_fix(error: Exception) -> str:
    return _MMCV_LITE_FIX if 'MMCV' in str(error) else f'{_PIP} install "mmdet>=3.3,<3.4"'


# (name, check, fix). The fix is a shell command, or a function of the error that returns one.
_CHECKS: list[tuple[str, Callable[[], str], str | Callable[[Exception], str]]] = [
    ('torch', _check_torch, f'{_PIP} install --force-reinstall torch torchvision'),
    ('numpy', _check_numpy, f'{_PIP} install --force-reinstall numpy'),
    ('OpenCV', lambda: _get_version('cv2'), _get_opencv_fix),
    ('mmengine', _check_mmengine, f'{_PIP} install "mmengine>=0.10.7,<1" "setuptools<82"'),
    ('mmcv', _check_mmcv, _get_mmcv_fix),
    ('mmdet', lambda: _get_version('mmdet'), _get_mmdet_fix),
    ("mmcv's ops", _check_mmcv_ops, _MMGEOSHIFT_FIX),
    ('NMS', _check_nms, _get_mmcv_fix),
    ('RoIAlign', _check_roi_align, _get_mmcv_fix),
    ('smoke test', _check_model, _MMGEOSHIFT_FIX),
]


def run_checks() -> bool:
    """Print the result of each check, up to the first failure and the command that fixes it.

    Returns:
        Whether all checks passed.
    """
    for name, check, fix in _CHECKS:
        try:
            with warnings.catch_warnings(action='ignore'):
                print(f'ok      {name}: {check()}', flush=True)
        except Exception as error:  # A broken package can raise any exception.
            command = fix if isinstance(fix, str) else fix(error)
            print(f'FAILED  {name}: {type(error).__name__}: {error}\nRun: {command}')
            return False
    print(f'note    ONNX export: {_describe_onnx_extra()}')
    return True
