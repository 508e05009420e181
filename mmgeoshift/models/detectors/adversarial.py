"""A detector with Adaptive Teacher's domain discriminator."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..utils.feature_levels import measure_levels
from .mixin import DetectorMixin


@MODELS.register_module()
class AdversarialDetector(DetectorMixin):
    """A detector with a domain discriminator on its last backbone map, for ``AdaptiveTeacher``.

    Predictions are those of the base detector. Checkpoints gain ``domain_discriminator.*``, which
    outputs the logit of the target domain for each cell.

    Args:
        detector_type: Name or class of the base detector.
        **kwargs: ``fast_layers`` (see ``DetectorMixin``) and the base detector's arguments.
    """

    def __init__(self, detector_type: str | type, **kwargs: Any) -> None:
        super().__init__('fp32', **kwargs)
        channels = measure_levels(self, self.backbone)[-1].channels
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise((channels, 256, 128, 128, 1)):
            layers += [nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.LeakyReLU(0.2)]
        self.domain_discriminator = nn.Sequential(*layers[:-1])

    def compute_domain_loss(self, source: Tensor, target: Tensor) -> Tensor:
        """Compute the domain loss, which the discriminator minimises and the backbone maximises.

        Args:
            source: Preprocessed source images, shape (B, C, H, W).
            target: Preprocessed target images, shape (B', C, H', W').

        Returns:
            The sum of the two batches' binary cross-entropies, a scalar.
        """
        terms = []
        for label, images in enumerate((source, target)):
            logits = self.domain_discriminator(_reverse_gradient(self.backbone(images)[-1]))
            terms.append(F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label)))
        return terms[0] + terms[1]


def _reverse_gradient(features: Tensor) -> Tensor:
    return features.detach() - (features - features.detach())
