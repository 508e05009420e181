"""Scale jitter of packed training samples, which needs no change to the user's pipeline."""

from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.dataset import pseudo_collate
from torch import Tensor

from ...structures.annotated_image import AnnotatedImage
from ...structures.view import get_image_size
from ..crops import Augmentation, CropDataset, CropSource


def jitter_scale(batch: dict[str, Any], zoom_range: tuple[float, float]) -> dict[str, Any]:
    """Zoom each image by a log-uniform factor, and crop it to at most its former size.

    Args:
        batch: ``inputs`` of shape (C, H, W) on the CPU, and ``data_samples`` without masks.
        zoom_range: The range of the factor.

    Returns:
        A new batch, with its ignore regions erased. It depends on torch's random state.
    """
    augmentation, crops = Augmentation(zoom_range), []
    for image, sample in zip(batch['inputs'], batch['data_samples'], strict=True):
        source = CropSource([_unpack_sample(image, sample)], [1], augmentation=augmentation)
        seed, size = int(torch.randint(2**62, ())), get_image_size(image)
        crops.append(CropDataset([source], lambda _: (1, 1), size, 1, flip=False, seed=seed)[0])
    return pseudo_collate(crops)


def _unpack_sample(image: Tensor, sample: DetDataSample) -> AnnotatedImage:
    objects = sample.gt_instances
    ignored = sample.ignored_instances if sample.get('ignored_instances') else objects[:0]
    return AnnotatedImage(
        *(sample.get('img_path', ''), get_image_size(image)),
        *(get_box_tensor(objects.bboxes), objects.labels),
        *(get_box_tensor(ignored.bboxes), ignored.labels),
        image=image.permute(1, 2, 0).numpy(),
    )
