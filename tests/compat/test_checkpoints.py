from functools import partial

import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from mmgeoshift import GeoShiftError


class PickledCall:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


@pytest.fixture(autouse=True, params=['zip', 'legacy'])
def file_format(request, monkeypatch):
    save = partial(torch.save, _use_new_zipfile_serialization=request.param == 'zip')
    monkeypatch.setattr(torch, 'save', save)


def test_download_is_loaded_weights_only(tmp_path, monkeypatch):
    def download(url, path, progress):
        torch.save(PickledCall(open, str(tmp_path / 'ran'), 'w'), path)

    monkeypatch.setenv('TORCH_HOME', str(tmp_path))
    monkeypatch.setattr(torch.hub, 'download_url_to_file', download)
    with pytest.raises(GeoShiftError, match=r'a\.pth: cannot be read'):
        CheckpointLoader.load_checkpoint('https://example.invalid/a.pth')
    assert not (tmp_path / 'ran').exists()


def test_zoo_checkpoint_loads_without_meta_config(tmp_path):
    checkpoint = dict(
        meta=dict(config='raise SystemExit', epoch=1), state_dict=torch.nn.Linear(1, 1).state_dict()
    )
    torch.save(checkpoint, tmp_path / 'a.pth')
    loaded = CheckpointLoader.load_checkpoint(str(tmp_path / 'a.pth'))
    assert (loaded['meta'], list(loaded['state_dict'])) == (dict(epoch=1), ['weight', 'bias'])


def test_newer_format_version_is_rejected(tmp_path):
    torch.save(dict(meta=dict(mmgeoshift_format=2)), tmp_path / 'a.pth')
    with pytest.raises(GeoShiftError, match=r'a\.pth: has format version 2'):
        CheckpointLoader.load_checkpoint(str(tmp_path / 'a.pth'))


def test_training_state_loads(tmp_path):
    state = dict(log=HistoryBuffer([1.0, 3.0], [1, 1]), best=np.float64(0.5), ids=np.arange(3))
    torch.save(state, tmp_path / 'a.pth')
    loaded = CheckpointLoader.load_checkpoint(str(tmp_path / 'a.pth'))
    assert (loaded['log'].statistics('mean'), loaded['best'], loaded['ids'].sum()) == (2, 0.5, 3)


def test_pickled_code_is_rejected_and_not_executed(tmp_path):
    marker, path = tmp_path / 'ran', tmp_path / 'a.pth'
    for payload in (
        PickledCall(open, str(marker), 'w'),
        PickledCall(getattr, HistoryBuffer, '__init__'),
    ):
        torch.save(dict(meta=payload), path)
        with pytest.raises(GeoShiftError, match=r'a\.pth: cannot be read'):
            CheckpointLoader.load_checkpoint(str(path))
    assert not marker.exists()


@pytest.mark.parametrize('length', [0, 3, 300, 5000])
def test_truncated_file_is_named_in_the_error(tmp_path, length):
    path = tmp_path / 'a.pth'
    torch.save(torch.zeros(5000), path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(GeoShiftError, match=r'a\.pth: cannot be read'):
        CheckpointLoader.load_checkpoint(str(path))


def test_inferencer_does_not_execute_config_text(tmp_path):
    marker, path = tmp_path / 'ran', tmp_path / 'a.pth'
    text = f'open({str(marker)!r}, "w").close()'
    torch.save(dict(meta=dict(cfg=text), message_hub=dict(runtime_info=dict(cfg=text))), path)
    with pytest.raises(ValueError, match='Cannot find the config in the checkpoint'):
        DetInferencer(weights=str(path), device='cpu')
    assert not marker.exists()
