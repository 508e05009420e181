from dataclasses import replace

import numpy as np
import pytest
import torch
from mmengine.hooks import Hook

from mmgeoshift.ptl.crops import paste_translations, preprocess_crop
from mmgeoshift.ptl.cyclegan import CycleGAN, ImageBuffer, build_discriminator, build_generator
from mmgeoshift.ptl.settings import TranslationSettings
from mmgeoshift.ptl.translation import CropPairDataset, train_gan
from mmgeoshift.structures.annotated_image import AnnotatedImage

IMAGE = np.random.default_rng(0).integers(20, 200, (60, 80, 3), dtype=np.uint8)
BOXES = torch.tensor([[10.0, 10, 50, 50], [70, 50, 99, 99], [200, 0, 210, 9]])


def brighten(crops):
    return crops + 40 / 127.5


def test_paste_adds_residual_inside_mask_only():
    mask = np.zeros((60, 80), bool)
    mask[20:40, 5:30] = mask[55:, 75:] = True
    residual = paste_translations(IMAGE, BOXES, mask, brighten, 24).astype(int) - IMAGE
    mask[:, :10] = False  # outside every box
    assert (residual[mask] == 40).all()
    assert (residual[~mask] == 0).all()


def test_paste_feathers_box_without_mask():
    pasted = paste_translations(IMAGE, BOXES[:1], np.zeros((60, 80), bool), brighten, 24)
    residual = (pasted.astype(int) - IMAGE)[..., 0]
    assert residual.sum() == residual[10:50, 10:50].sum()
    assert 0 < residual[30, 10] < residual[30, 13] < residual[30, 30] == 40


def test_networks_have_published_parameter_counts():
    """11.378 and 2.765 million weights, less the biases that normalisation cancels."""
    counts = [
        sum(p.numel() for p in net.parameters())
        for net in (build_generator(64, 9), build_discriminator(64))
    ]
    assert counts == pytest.approx([11.378e6, 2.765e6], rel=1e-3)
    assert build_discriminator(2)(torch.zeros(1, 3, 256, 256)).shape == (1, 1, 30, 30)


def test_image_buffer_replays_half_of_the_images():
    buffer = ImageBuffer(1)
    fakes = torch.arange(1050.0).view(-1, 1, 1, 1).expand(-1, 3, 1, 1)
    outputs = buffer(fakes)
    assert torch.equal(outputs[:50], fakes[:50])
    assert (outputs <= fakes).all()
    assert (outputs < fakes)[50:].float().mean() == pytest.approx(0.5, abs=0.05)


def test_generator_and_discriminator_gradients_are_separate():
    gan = CycleGAN(24, 2, 1)
    for name in ('loss_generator', 'loss_cycle', 'loss_identity', 'loss_discriminator'):
        gan.zero_grad()
        gan(torch.rand(1, 3, 24, 24), torch.rand(2, 3, 24, 24))[name].backward()
        modules = {key.split('.')[0] for key, p in gan.named_parameters() if p.grad is not None}
        assert modules == ({'judges'} if 'discr' in name else {'to_real', 'to_rendered'})


def test_gan_learns_to_translate_red_to_green(tmp_path):
    rng = np.random.default_rng(0)

    def draw_square(channel, left, top):
        crop = np.full((24, 24, 3), 60, np.uint8)
        crop[top : top + 12, left : left + 12, channel] = 220
        return crop

    def make_sample(channel):
        sample = AnnotatedImage.from_rows('', (24, 24), [[0, 0, 24, 24, 0, 0]])
        return replace(sample, image=draw_square(channel, *rng.integers(1, 12, 2)))

    dataset = CropPairDataset(*([make_sample(channel) for _ in range(8)] for channel in (2, 1)), 24)
    settings, gan = TranslationSettings(batch_size=2, lr=4e-3), CycleGAN(24, 4, 1)
    assert train_gan(gan, dataset, settings, 40, tmp_path, 0, Hook()) == 160
    before, expected = (preprocess_crop(draw_square(channel, 6, 6), 24) for channel in (2, 1))
    error = (gan.to_real(before[None])[0] - expected).abs()
    assert error.mean() < 0.1
    assert error[:, 6:18, 6:18].mean() < 0.25 * (before - expected).abs()[:, 6:18, 6:18].mean()
