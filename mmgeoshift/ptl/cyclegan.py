"""CycleGAN (Zhu et al., 2017) between rendered and real crops, with values in [-1, 1]."""

from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModel
from torch import Tensor, nn

MIN_CROP_SIZE = 24  # For a smaller input, the discriminator's output is empty.
_CYCLE_WEIGHT, _IDENTITY_WEIGHT = 10.0, 5.0


def _add_norm(conv: Any, *activation: nn.Module) -> list[nn.Module]:
    # One group per channel equals instance normalisation, and its kernel is faster.
    return [conv, nn.GroupNorm(conv.out_channels, conv.out_channels, affine=False), *activation]


def _build_reflect_conv(in_dim: int, out_dim: int, kernel: int, bias: bool = False) -> nn.Conv2d:
    return nn.Conv2d(in_dim, out_dim, kernel, 1, kernel // 2, padding_mode='reflect', bias=bias)


class _ResidualBlock(nn.Sequential):
    def __init__(self, channels: int) -> None:
        conv1, conv2 = (_build_reflect_conv(channels, channels, 3) for _ in range(2))
        super().__init__(*_add_norm(conv1, nn.ReLU()), *_add_norm(conv2))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + super().forward(inputs)


def build_generator(channels: int, num_blocks: int) -> nn.Sequential:
    """Build the ResNet generator: two downsamplings, residual blocks, two upsamplings.

    Args:
        channels: Output channels of the first convolution.
        num_blocks: Number of residual blocks.

    Returns:
        A network from (B, 3, H, W) to (B, 3, H, W). H and W must be multiples of 4.
    """
    layers = _add_norm(_build_reflect_conv(3, channels, 7), nn.ReLU())
    for dim in (channels, 2 * channels):
        layers += _add_norm(nn.Conv2d(dim, 2 * dim, 3, 2, 1, bias=False), nn.ReLU())
    layers += [_ResidualBlock(4 * channels) for _ in range(num_blocks)]
    for dim in (2 * channels, channels):
        layers += _add_norm(nn.ConvTranspose2d(2 * dim, dim, 3, 2, 1, 1, bias=False), nn.ReLU())
    return nn.Sequential(*layers, _build_reflect_conv(channels, 3, 7, bias=True), nn.Tanh())


def build_discriminator(channels: int) -> nn.Sequential:
    """Build the 70 x 70 PatchGAN discriminator.

    Args:
        channels: Output channels of the first convolution.

    Returns:
        A network from (B, 3, H, W) images to (B, 1, H / 8 - 2, W / 8 - 2) patch scores.
    """
    layers: list[nn.Module] = [nn.Conv2d(3, channels, 4, 2, 1), nn.LeakyReLU(0.2)]
    for dim, stride in ((channels, 2), (2 * channels, 2), (4 * channels, 1)):
        layers += _add_norm(nn.Conv2d(dim, 2 * dim, 4, stride, 1, bias=False), nn.LeakyReLU(0.2))
    return nn.Sequential(*layers, nn.Conv2d(8 * channels, 1, 4, 1, 1))


class ImageBuffer(nn.Module):
    """Replay buffer of generated images. It is part of the state dict, so resuming is exact.

    Args:
        size: Side of an image in pixels.
        capacity: Maximum number of stored images.
    """

    images: Tensor
    count: Tensor

    def __init__(self, size: int, capacity: int = 50) -> None:
        super().__init__()
        self.register_buffer('images', torch.zeros(capacity, 3, size, size))
        self.register_buffer('count', torch.tensor(0))

    def forward(self, fakes: Tensor) -> Tensor:
        """Store (B, 3, size, size) images. Once full, swap each for a stored one with p = 0.5."""
        outputs, count = fakes.detach().clone(), int(self.count)
        for index, fake in enumerate(fakes.detach()):
            if count < len(self.images):
                self.images[count] = fake
                count += 1
            elif torch.rand(()) < 0.5:
                slot = torch.randint(count, ())
                outputs[index] = self.images[slot]
                self.images[slot] = fake
        self.count.fill_(count)
        return outputs


class CycleGAN(BaseModel):
    """CycleGAN with least-squares adversarial, cycle-consistency and identity losses.

    A loss has gradients for the generators or for the discriminators, never both, so one backward
    pass and one Adam step equal the usual two alternating steps.

    Args:
        size: Side of a crop in pixels.
        channels: Output channels of each network's first convolution.
        num_blocks: Residual blocks per generator.
    """

    def __init__(self, size: int, channels: int, num_blocks: int) -> None:
        super().__init__()
        # These four attribute names are the keys of gan.pth. `judges` are the discriminators.
        self.to_real, self.to_rendered = (build_generator(channels, num_blocks) for _ in range(2))
        self.judges = nn.ModuleList(build_discriminator(channels) for _ in range(2))
        self.histories = nn.ModuleList(ImageBuffer(size) for _ in range(2))
        for name, param in self.named_parameters():
            nn.init.normal_(param, std=0.02 * name.endswith('weight'))

    def forward(self, rendered: Tensor, real: Tensor, mode: str = 'loss') -> dict[str, Tensor]:  # type: ignore[override]
        """Return the losses for two (B, 3, size, size) batches, summed over both directions."""
        crops, generators = (rendered, real), (self.to_real, self.to_rendered)
        losses = []
        for index, discriminator in enumerate(self.judges):
            source, target = crops[index], crops[1 - index]
            sizes = [len(source), len(target)]
            fake, identity = generators[index](torch.cat([source, target])).split(sizes)
            generator_scores = discriminator.requires_grad_(False)(fake)
            inputs = torch.cat([target, self.histories[index](fake)])
            real_scores, fake_scores = discriminator.requires_grad_(True)(inputs).split(sizes[::-1])
            losses.append(
                dict(
                    loss_generator=(generator_scores - 1).square().mean(),
                    loss_cycle=_CYCLE_WEIGHT * F.l1_loss(generators[1 - index](fake), source),
                    loss_identity=_IDENTITY_WEIGHT * F.l1_loss(identity, target),
                    loss_discriminator=(
                        ((real_scores - 1).square().mean() + fake_scores.square().mean()) / 2
                    ),
                )
            )
        return {name: losses[0][name] + losses[1][name] for name in losses[0]}
