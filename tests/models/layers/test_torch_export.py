import copy

import torch
from mmdet.models.backbones import ResNet

from mmgeoshift.models.layers import apply_fast_layers, convs, memory
from mmgeoshift.models.layers.swap import convert_to_channels_last


@torch.no_grad()
def test_exported_fast_resnet_equals_stock_resnet(monkeypatch):
    # Outside the export, these thresholds select the Winograd and matmul paths.
    monkeypatch.setattr(convs, '_MIN_CHANNELS', 4)
    monkeypatch.setattr(memory, 'MAX_CHUNK_NUMEL', 2_000)
    stock = ResNet(50, base_channels=8, num_stages=1, strides=[1], dilations=[1], out_indices=[0])
    stock.eval()
    fast = copy.deepcopy(stock)
    apply_fast_layers(fast)
    convert_to_channels_last(fast)
    example, images = torch.randn(2, 1, 3, 96, 128)
    program = torch.export.export(fast, (example.contiguous(memory_format=torch.channels_last),))
    torch.testing.assert_close(program.module()(images), stock(images))
