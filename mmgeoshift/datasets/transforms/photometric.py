"""Photometric augmentation of packed images, on the model's device."""

from collections.abc import Callable

import torch
from torch import Tensor
from torchvision.transforms import v2


class BGRTransform:
    """Apply a torchvision transform to images packed by mmdet.

    Args:
        transform: A transform of RGB images in [0, 1], shape (3, H, W).
    """

    def __init__(self, transform: Callable[[Tensor], Tensor]) -> None:
        self.transform = transform

    def __call__(self, images: list[Tensor], device: torch.device) -> list[Tensor]:
        """Transform each image independently.

        Args:
            images: BGR images in [0, 255], each of shape (3, H, W).
            device: The device to compute on.

        Returns:
            Float BGR images in [0, 255] on ``device``, with the same shapes.
        """
        return [self.transform(image.to(device).flip(0) / 255).flip(0) * 255 for image in images]


class BGRJitter(BGRTransform):
    """torchvision's ``ColorJitter`` for BGR images.

    Args:
        **ranges: The arguments of ``ColorJitter``.
    """

    def __init__(self, **ranges: float) -> None:
        super().__init__(v2.ColorJitter(**ranges))


class StrongAugmentation(BGRTransform):
    """Adaptive Teacher's strong augmentation: colour jitter, greyscale, blur and erasing."""

    def __init__(self) -> None:
        transforms = [
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8),
            v2.RandomGrayscale(p=0.2),
            v2.RandomApply([v2.GaussianBlur(13, sigma=(0.1, 2.0))], p=0.5),
            v2.RandomErasing(p=0.7, scale=(0.05, 0.2), ratio=(0.3, 3.3), value='random'),
            v2.RandomErasing(p=0.5, scale=(0.02, 0.2), ratio=(0.1, 6.0), value='random'),
            v2.RandomErasing(p=0.3, scale=(0.02, 0.2), ratio=(0.05, 8.0), value='random'),
            v2.Lambda(lambda image: image.clamp(0, 1)),  # The noise is Gaussian.
        ]
        super().__init__(v2.Compose(transforms))
