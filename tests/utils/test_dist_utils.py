"""Backend selection on a simulated GPU machine."""

import mmengine.dist
import pytest
import torch

from mmgeoshift.utils.dist_utils import init_distributed


@pytest.mark.parametrize(
    ('device', 'expected'),
    [
        ('cpu', ['gloo']),
        (torch.device('cpu', 0), ['gloo']),
        ('cuda', ['cuda:1', 'nccl']),
        (None, ['cuda:1', 'nccl']),
    ],
)
def test_backend_follows_device(device, expected, monkeypatch):
    calls = []
    monkeypatch.setattr(mmengine.dist, 'init_dist', mmengine.dist.utils.init_dist)  # Unpatched.
    monkeypatch.setattr('torch.multiprocessing.set_start_method', lambda method: None)
    monkeypatch.setattr('torch.cuda.set_device', lambda index: calls.append(f'cuda:{index}'))
    monkeypatch.setattr(
        'torch.distributed.init_process_group', lambda backend, **_: calls.append(backend)
    )
    monkeypatch.setenv('RANK', '1')
    monkeypatch.setenv('LOCAL_RANK', '1')
    init_distributed('pytorch', device)
    assert calls == expected
