"""Train a CycleGAN that translates rendered objects to the real domain."""

import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from mmengine.dist import get_world_size
from mmengine.hooks import Hook
from torch import Tensor
from torch.utils.data import Dataset

from ..datasets.io.images import load_image
from ..engine.runner.embedded_runner import train_in_place
from ..structures.annotated_image import AnnotatedImage
from ..utils.errors import DivergedError, GeoShiftError
from .crops import iter_box_slices, preprocess_crop, resize_crop
from .cyclegan import CycleGAN
from .settings import TranslationSettings


class CropPairDataset(Dataset):
    """Pair each object crop of the larger domain with a random crop of the other.

    An item maps ``rendered`` and ``real`` to randomly flipped (3, size, size) tensors in [-1, 1].

    Args:
        rendered: Synthetic images.
        real: Real images.
        size: Side of the GAN's input.
    """

    def __init__(
        self, rendered: Sequence[AnnotatedImage], real: Sequence[AnnotatedImage], size: int
    ) -> None:
        self.size = size
        self.crops = dict(rendered=[*self._iter_crops(rendered)], real=[*self._iter_crops(real)])
        self.larger_domain = max(self.crops.values(), key=len)

    def _iter_crops(self, samples: Sequence[AnnotatedImage]) -> Iterator[np.ndarray]:
        for sample in samples:
            image = load_image(sample)
            for region in iter_box_slices(sample.boxes, image.shape):
                # To save memory, no side is kept longer than the GAN's input.
                height, width = (min(side, self.size) for side in image[region].shape[:2])
                yield resize_crop(image[region], height, width)

    def __len__(self) -> int:
        return len(self.larger_domain)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        pair = {}
        for domain, crops in self.crops.items():
            crop_index = index if crops is self.larger_domain else np.random.randint(len(crops))
            crop = preprocess_crop(crops[crop_index], self.size)
            pair[domain] = crop.flip(2) if np.random.rand() < 0.5 else crop
        return pair


def train_gan(
    gan: CycleGAN,
    dataset: CropPairDataset,
    settings: TranslationSettings,
    epochs: int,
    work_dir: Path,
    seed: int,
    hook: Hook,
) -> int:
    """Train a CycleGAN in place. The learning rate decays linearly to 0 over the second half.

    Args:
        gan: The model.
        dataset: The training crops.
        settings: The batch size and the learning rate.
        epochs: Number of epochs.
        work_dir: Directory of the checkpoints, from which an interrupted call resumes.
        seed: Random seed.
        hook: A hook to register.

    Returns:
        The number of iterations.
    """
    max_iters = epochs * math.ceil(len(dataset) / (settings.batch_size * get_world_size()))
    decay = dict(type='LinearLR', by_epoch=False, start_factor=1.0, end_factor=0.0)
    try:
        train_in_place(
            *(gan, work_dir, max_iters, seed, [hook]),
            train_dataloader=dict(
                dataset=dataset,
                batch_size=settings.batch_size,
                sampler=dict(type='InfiniteSampler'),
                collate_fn=dict(type='default_collate'),
            ),
            optim_wrapper=dict(optimizer=dict(type='Adam', lr=settings.lr, betas=(0.5, 0.999))),
            param_scheduler=[dict(decay, begin=max_iters // 2, end=max_iters + 1)],
        )
    except DivergedError as error:
        shutil.rmtree(work_dir, ignore_errors=True)  # Its checkpoints store the old learning rate.
        raise GeoShiftError(
            f'The GAN diverged: {error.term} is not finite. Finished rounds are kept. Lower '
            f'ptl.translation.lr from {settings.lr}, and run the command again.'
        ) from error
    return max_iters
