import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from torch import nn

from mmgeoshift.models import ConvAggregator, FeatureLevel


@pytest.fixture
def masked_views():
    mask = torch.rand(2, 3, 1, 6, 7) > 0.5
    assert not mask.any(1).all(), 'some cell should be in no view'
    return torch.randn(2, 3, 4, 6, 7) * mask, mask


@pytest.mark.parametrize(
    ('name', 'reference'),
    [
        ('Sum', lambda views: views.sum(1)),
        ('Mean', lambda views: views.mean(1)),
        ('Max', lambda views: views.max(1)),
        ('MinMax', lambda views: views.min(1) + views.max(1)),
    ],
)
def test_matches_numpy_masked_arrays(name, reference, masked_views):
    views, mask = masked_views
    expected = reference(np.ma.array(views.numpy(), mask=(~mask).expand_as(views).numpy()))
    aggregator = MODELS.build(dict(type=f'{name}Aggregator', num_views=3, level=FeatureLevel(4, 8)))
    merged = aggregator(views.requires_grad_(), mask)
    np.testing.assert_allclose(merged.detach(), expected.filled(0), atol=1e-6)
    merged.sum().backward()
    assert views.grad.isfinite().all()


def test_conv_aggregator_shapes_match_table_a3():
    with torch.device('meta'):
        aggregator = ConvAggregator(5, FeatureLevel(1024, 16, signed=False))
    shapes = [tuple(m.weight.shape) for m in aggregator.modules() if isinstance(m, nn.Conv2d)]
    assert shapes == [(2560, 5120, 3, 3), (1024, 2560, 3, 3), (1024, 1024, 1, 1)]


def test_conv_aggregator_keeps_size_and_applies_relu(masked_views):
    merged = ConvAggregator(3, FeatureLevel(4, 16, signed=False))(*masked_views)
    assert merged.shape == (2, 4, 6, 7)
    assert merged.min() == 0 < merged.max()


def test_residual_aggregator_starts_as_mean_and_has_gradients(masked_views):
    views, mask = masked_views
    aggregator = ConvAggregator(3, FeatureLevel(4, 8, signed=True))
    merged = aggregator(views, mask)
    torch.testing.assert_close(merged, (views.sum(1) / mask.sum(1)).nan_to_num())
    merged.square().sum().backward()
    assert aggregator.layers[-1].weight.grad.any()
