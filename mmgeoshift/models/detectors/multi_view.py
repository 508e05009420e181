"""The detector that ``mmgeoshift adapt`` writes: a base detector that runs on fixed views."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import batched, product
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, OptSampleList, SampleList
from mmengine.config import Config
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import clip_boxes_to_image

from ...geometry.boxes import Size, map_boxes, pad_to_divisor
from ...geometry.sampling import promote_to_fp32
from ...structures.view import View, get_image_size
from ...utils.config_utils import get_inner_dataset, get_type_name
from ...utils.errors import GeoShiftError
from ..layers.deformable import DEFAULT_IM2COL_STEP
from ..task_modules.box_fusion import fuse_boxes
from ..utils.precision import autocast
from .mixin import DetectorMixin, get_unpadded_size

MAX_VIEWS = 16
MAX_ZOOM = 16


def get_canvas_divisor(pad_size_divisor: int) -> int:
    """Get the divisor to which a view's canvas is padded.

    Args:
        pad_size_divisor: The data preprocessor's divisor, which is 1 if the pipeline pads.

    Returns:
        A multiple of both 32 and ``pad_size_divisor``.
    """
    return math.lcm(32, pad_size_divisor)


def get_pad_val(cfg: Config) -> float | list[float] | None:
    """Get ``MultiViewDetector``'s ``pad_val`` for a config.

    Args:
        cfg: A config with a ``test_dataloader``.

    Returns:
        The pixel value of the test pipeline's last ``Pad``, or None if it has none.
    """
    for step in reversed(get_inner_dataset(cfg.test_dataloader).pipeline):
        if get_type_name(step) == 'Pad':
            value = step.get('pad_val', 0)
            value = value.get('img', 0) if isinstance(value, Mapping) else value
            return list(value) if isinstance(value, Sequence) else value
    return None


@MODELS.register_module()
class MultiViewDetector(DetectorMixin):
    """Detect in each view, map the boxes back and fuse them. It adds no parameters.

    ``loss`` is that of the base detector, on the unwarped images. ``mode='tensor'`` returns a tuple
    with the base detector's output for each view.

    Args:
        detector_type: Name or class of the base detector.
        views: Items of ``dict(homography=[sx, sy, lx, ly], window=[left, top, right, bottom])``,
            relative to the output image of the test pipeline.
        object_size: Box size in canvas pixels at which the detector is most accurate.
        fused_labels: Indices of the classes to fuse over all views. Other classes come from the
            first view. Defaults to all classes.
        precision: ``'fp32'``, ``'bf16'`` or ``'auto'``. See ``DetectorMixin``.
        pad_val: Pixel value outside a view, as in the test pipeline's ``Pad``: a scalar, or one per
            channel in BGR order. Defaults to the value with which the pipeline padded the input
            or, if it did not, to the data preprocessor's ``pad_value``.
        **kwargs: ``fast_layers`` (see ``DetectorMixin``) and the base detector's arguments.
    """

    def __init__(
        self,
        detector_type: str | type,
        views: Sequence[Mapping[str, Sequence[float]]] = ({},),
        object_size: float = 64.0,
        fused_labels: Sequence[int] | None = None,
        precision: str = 'fp32',
        pad_val: float | Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        if not 1 <= len(views) <= MAX_VIEWS:
            raise GeoShiftError(f'model.views must hold 1 to {MAX_VIEWS} views, not {len(views)}')
        if not object_size > 0:
            raise GeoShiftError(f'model.object_size must be above 0, not {object_size}')
        super().__init__(precision, **kwargs)
        self.views = [_parse_view(view, index) for index, view in enumerate(views)]
        self.object_size, self.fused_labels = object_size, fused_labels
        self.pad_val = _parse_pad_val(pad_val)
        self.divisor = get_canvas_divisor(getattr(self.data_preprocessor, 'pad_size_divisor', 1))
        # DINO selects its queries from the stride-8 cells, and fails if there are too few.
        self.min_pixels = 64 * getattr(self, 'num_queries', 0)

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        """Extract the base detector's features in ``precision``."""
        with autocast(self.precision, batch_inputs.device):
            features = self._extract_base_feat(batch_inputs)
        return tuple(level.to(batch_inputs.dtype).contiguous() for level in features)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """Predict the fused boxes of all views."""
        images, fill = self._split_padding(batch_inputs, batch_data_samples)
        results = self.detect_in_views(images, self.views, fill)
        for sample, image, detections in zip(batch_data_samples, images, results, strict=True):
            fused = self._fuse_views(detections, get_image_size(image))
            if rescale:
                fused.bboxes = fused.bboxes / fused.bboxes.new_tensor(sample.scale_factor).repeat(2)
            sample.pred_instances = fused
        return batch_data_samples

    def _forward(self, batch_inputs: Tensor, batch_data_samples: OptSampleList = None) -> Any:
        images, fill = self._split_padding(batch_inputs, batch_data_samples)
        outputs = []
        for view in self.views:
            heights, widths = zip(
                *(self._get_input_size(image, view) for image in images), strict=True
            )
            canvases = [view.render(image, fill) for image in images]
            outputs.append(super()._forward(*_collate(canvases, (max(heights), max(widths)), fill)))
        return tuple(outputs)

    def detect_in_views(
        self, images: Sequence[Tensor], views: Sequence[View], fill: Tensor | None = None
    ) -> list[list[InstanceData]]:
        """Run the base detector on every view of every image, batching canvases of equal size.

        Args:
            images: Normalised, unpadded images, each of shape (C, H, W).
            views: The views to render.
            fill: Normalised value outside a view, shape (C, 1, 1). Defaults to ``pad_val``.

        Returns:
            ``bboxes`` (xyxy in the pixels of ``images``), ``scores`` and ``labels``, indexed by
            image and then by view.
        """
        pairs_by_size, results = defaultdict(list), {}
        for (i, image), (j, view) in product(enumerate(images), enumerate(views)):
            pairs_by_size[self._get_input_size(image, view)].append((i, j))
        fill = self._get_fill(images[0]) if fill is None else fill
        for shape, all_pairs in pairs_by_size.items():
            # Compiled deformable attention also rejects most batches above its im2col_step.
            for pairs in batched(all_pairs, DEFAULT_IM2COL_STEP, strict=False):
                canvases = [views[j].render(images[i], fill) for i, j in pairs]
                samples = super().predict(*_collate(canvases, shape, fill), rescale=False)
                for (i, j), sample in zip(pairs, samples, strict=True):
                    size = get_image_size(images[i])
                    results[i, j] = _map_to_frame(sample.pred_instances, views[j], size)
        return [[results[i, j] for j in range(len(views))] for i in range(len(images))]

    def _get_input_size(self, image: Tensor, view: View) -> Size:
        """Return the padded (height, width) of the canvas of ``view``."""
        height, width = view.get_canvas_size(get_image_size(image))
        width = max(width, math.ceil(self.min_pixels / height))
        return pad_to_divisor((height, width), self.divisor)

    def _get_fill(self, image: Tensor) -> Tensor:
        """Return the normalised ``pad_val`` for a (C, H, W) image, with shape (C, 1, 1)."""
        channels = int(image.size(0))
        if self.pad_val is None:
            value = getattr(self.data_preprocessor, 'pad_value', 0)
            return promote_to_fp32(image.new_full((channels, 1, 1), value))
        if len(self.pad_val) not in (1, channels):
            raise GeoShiftError(
                f'model.pad_val has {len(self.pad_val)} values, but images have {channels} channels'
            )
        pixel = torch.tensor(self.pad_val).expand(channels)[:, None, None]
        return self.data_preprocessor(dict(inputs=[pixel]))['inputs'][0, :, :1, :1]

    def _split_padding(
        self, batch_inputs: Tensor, samples: OptSampleList
    ) -> tuple[list[Tensor], Tensor]:
        """Return the unpadded images of a batch, and the normalised value outside their views."""
        images, fill = list(batch_inputs), self._get_fill(batch_inputs[0])
        for index, sample in enumerate(samples or ()):
            height, width = get_unpadded_size(sample)
            images[index] = batch_inputs[index, :, :height, :width]
            padded_height, padded_width = sample.img_shape[:2]
            if self.pad_val is None and (height, width) != (padded_height, padded_width):
                fill = batch_inputs[index, :, padded_height - 1, padded_width - 1, None, None]
        return images, fill

    def _fuse_views(self, detections: list[InstanceData], size: Size) -> InstanceData:
        if self.fused_labels is None:
            return fuse_boxes(detections, self.views, size, self.object_size)
        labels = detections[0].labels.new_tensor(self.fused_labels)
        selected = [instances[torch.isin(instances.labels, labels)] for instances in detections]
        unfused = detections[0][~torch.isin(detections[0].labels, labels)]
        out = InstanceData.cat([fuse_boxes(selected, self.views, size, self.object_size), unfused])
        return out[out.scores.argsort(descending=True, stable=True)]


def _collate(canvases: list[Tensor], shape: Size, fill: Tensor) -> tuple[Tensor, SampleList]:
    """Pad (C, h, w) canvases to ``shape`` with ``fill``, and create their data samples."""
    inputs, samples = [], []
    for canvas in canvases:
        height, width = size = get_image_size(canvas)
        # F.pad takes no per-channel value.
        inputs.append(F.pad(canvas - fill, (0, shape[1] - width, 0, shape[0] - height)) + fill)
        shapes = dict(img_shape=size, ori_shape=size, pad_shape=shape, batch_input_shape=shape)
        samples.append(DetDataSample(metainfo=dict(shapes, scale_factor=(1.0, 1.0))))
    return torch.stack(inputs), samples


def _parse_pad_val(pad_val: Any) -> list[float] | None:
    if pad_val is None:
        return None
    values = list(pad_val) if isinstance(pad_val, list | tuple) else [pad_val]
    if not (values and all(isinstance(x, int | float) and math.isfinite(x) for x in values)):
        raise GeoShiftError(f'model.pad_val must be a number or one per channel, not {pad_val!r}')
    return values


def _map_to_frame(instances: InstanceData, view: View, size: Size) -> InstanceData:
    boxes = map_boxes(view.get_canvas_from_frame(size).inverse(), instances.bboxes)
    boxes = clip_boxes_to_image(boxes, size)
    return InstanceData(bboxes=boxes, scores=instances.scores, labels=instances.labels)


def _parse_view(view_cfg: Mapping[str, Sequence[float]], index: int) -> View:
    try:
        view = View(**{key: tuple(map(float, values)) for key, values in view_cfg.items()})
        (sx, sy, lx, ly), (left, top, right, bottom) = view.homography, view.window
    except (AttributeError, TypeError, ValueError) as error:
        raise GeoShiftError(
            f'model.views[{index}] must be dict(homography=[sx, sy, lx, ly], '
            f'window=[left, top, right, bottom]), not {view_cfg!r}'
        ) from error
    # The canvas size diverges as |lx| + |ly| approaches 1.
    if not (0 < sx <= MAX_ZOOM and 0 < sy <= MAX_ZOOM and abs(lx) + abs(ly) <= 0.75):
        raise GeoShiftError(
            f'model.views[{index}].homography needs sx and sy above 0 and at most {MAX_ZOOM}, '
            f'and |lx| + |ly| at most 0.75, not {list(view.homography)}'
        )
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise GeoShiftError(
            f'model.views[{index}].window must be [left, top, right, bottom] within 0 to 1, '
            f'not {list(view.window)}'
        )
    return view
