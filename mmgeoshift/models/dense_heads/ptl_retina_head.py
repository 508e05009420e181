"""The RetinaNet head of the PTL supplement (Sec. 2)."""

from typing import Any

from mmdet.models.dense_heads import RetinaHead
from mmdet.registry import MODELS
from torch import nn


@MODELS.register_module()
class PTLRetinaHead(RetinaHead):
    """A narrow ``RetinaHead`` with a 1 x 1 classifier, so each score has one feature vector.

    LeakyReLU avoids dead channels, which would make the feature covariance singular.

    Args:
        feat_channels: Number of hidden channels. Other arguments are those of ``RetinaHead``.
    """

    def __init__(self, *args: Any, feat_channels: int = 32, **kwargs: Any) -> None:
        super().__init__(*args, feat_channels=feat_channels, **kwargs)

    def _init_layers(self) -> None:
        super()._init_layers()
        for layer in (*self.cls_convs, *self.reg_convs):
            layer.activate = nn.LeakyReLU(inplace=True)
        classifier: nn.Conv2d = self.retina_cls  # type: ignore[has-type]
        self.retina_cls = nn.Conv2d(classifier.in_channels, classifier.out_channels, 1)
