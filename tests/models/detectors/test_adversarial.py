import pytest
import torch
from mmdet.registry import MODELS

from tests.helpers.zoo import build_small_config, build_zoo_config, make_batch


def build_adversarial_detector(config):
    return MODELS.build(dict(config, type='AdversarialDetector', detector_type=config.type)).eval()


def test_domain_loss_gradient_is_reversed_for_backbone():
    model = build_adversarial_detector(build_small_config())
    source, target = torch.randn(2, 2, 3, 64, 64)
    weights = [model.domain_discriminator[0].weight, model.backbone.layer4[0].conv1.weight]
    source_logits, target_logits = (
        model.domain_discriminator(model.backbone(x)[-1]) for x in (source, target)
    )
    expected = -(1 - source_logits.sigmoid()).log().mean() - target_logits.sigmoid().log().mean()
    discriminator_grad, backbone_grad = torch.autograd.grad(expected, weights)
    loss = model.compute_domain_loss(source, target)
    torch.testing.assert_close(loss, expected)
    assert backbone_grad.any()
    torch.testing.assert_close(
        torch.autograd.grad(loss, weights),
        (discriminator_grad, -backbone_grad),
        atol=1e-8,
        rtol=1e-3,
    )


@pytest.mark.parametrize('family', ['rtmdet', 'detr'])
def test_discriminator_supports_other_backbones(family):
    model = build_adversarial_detector(build_zoo_config(family))
    images = make_batch(model)[0]
    with torch.no_grad():
        assert 0 < model.compute_domain_loss(images, images) < torch.inf
