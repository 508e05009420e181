"""The RoI head of a C4 detector, which runs ResNet's last stage on every proposal."""

from typing import Any

import torch
import torch.nn.functional as F
from mmcv.ops import RoIAlign
from mmdet.models.roi_heads import ResLayer, StandardRoIHead
from torch import Tensor

from ...geometry.sampling import promote_to_fp32
from ..utils.precision import autocast
from .blocks import FastBottleneck
from .convs import FastConv2d, has_no_hooks
from .memory import split_batch
from .roi_align import FastRoIExtractor, is_average_roi_align, strided_roi_align


class FastC4Head(StandardRoIHead):
    """A ``StandardRoIHead`` that applies the shared head's first convolutions before RoIAlign.

    The two 1 x 1 convolutions commute with RoIAlign, so they run once on the feature map, and only
    the bins that their strides keep are pooled.
    """

    precision = 'fp32'

    @staticmethod
    def supports_head(head: Any) -> bool:
        """Check whether a head can be converted to this class.

        Args:
            head: A ``StandardRoIHead`` whose blocks are already fast layers.

        Returns:
            True for a single-level C4 head with aligned average RoIAlign and no mask head.
        """
        extractor: Any = getattr(head, 'bbox_roi_extractor', None)
        if not (
            type(getattr(head, 'shared_head', None)) is ResLayer
            and type(extractor) is FastRoIExtractor
            and extractor.num_inputs == 1
            and not head.with_mask  # A mask head reads the features of all RoIs at once.
        ):
            return False
        layer, block = extractor.roi_layers[0], _get_res_layer(head)[0]
        return (
            is_average_roi_align(layer) and isinstance(block, FastBottleneck) and not block.with_cp
        )

    def _bbox_forward(self, x: tuple[Tensor, ...], rois: Tensor) -> dict[str, Any]:
        first_block, *other_blocks = _get_res_layer(self)
        layer = self.bbox_roi_extractor.roi_layers[0]
        projections = ((first_block.conv1, first_block.norm1), first_block.downsample)
        if not (
            len(rois)
            and all(isinstance(conv, FastConv2d) for conv, _ in projections)
            and has_no_hooks(*self.bbox_roi_extractor.modules(), *self.shared_head.modules())
        ):
            return super()._bbox_forward(x, rois)
        nhwc = x[0].permute(0, 2, 3, 1)
        with autocast(self.precision, rois.device):
            projected = [F.linear(nhwc, conv.weight.flatten(1)) for conv, _ in projections]
        tables, dtype = [promote_to_fp32(maps) for maps in projected], projected[0].dtype
        num_bins = len(range(0, layer.output_size[0], first_block.downsample[0].stride[0]))
        outputs = []
        for chunk in split_batch(rois, tables[1].size(3) * num_bins**2, self):
            out, shortcut = (
                norm(_pool_projection(table, chunk, layer, conv).to(dtype))
                for table, (conv, norm) in zip(tables, projections, strict=True)
            )
            with autocast(self.precision, rois.device):
                features = first_block.forward_tail(first_block.relu(out), shortcut)
                for block in other_blocks:
                    features = block(features)
            features = features if self.bbox_head.with_avg_pool else features.contiguous()
            outputs.append(self.bbox_head(features.to(x[0].dtype)))
        scores, deltas = (
            p[0] if p[0] is None else torch.cat(p) for p in zip(*outputs, strict=True)
        )
        return dict(cls_score=scores, bbox_pred=deltas)


def _get_res_layer(head: Any) -> Any:
    return getattr(head.shared_head, f'layer{head.shared_head.stage + 1}')


def _pool_projection(maps: Tensor, rois: Tensor, layer: RoIAlign, conv: Any) -> Tensor:
    """Return ``conv(layer(features, rois))``. ``maps`` is the features times ``conv.weight``."""
    pooled = strided_roi_align(maps, rois, layer, conv.stride[0])
    # fuse_conv_bn adds a bias. It does not commute with RoIAlign, which is zero outside the map.
    return pooled if conv.bias is None else pooled + conv.bias[:, None, None]
