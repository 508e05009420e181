"""A mixin that adds a ``HomographyNeck`` to any MMDetection detector."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, OptSampleList, SampleList
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ...structures.view import View
from ...utils.errors import GeoShiftError
from ..layers.memory import concat_chunks, has_frozen_norms
from ..layers.swap import apply_fast_layers, convert_to_channels_last, get_trunk
from ..necks import ConvAggregator, HomographyNeck
from ..necks.fitted_views import map_to_head_frame
from ..necks.smoothed_gradient import build_view_loss, compute_detection_error, perturb_homographies
from ..utils.checks import (
    HOMOGRAPHIES_KEY,
    check_choice,
    check_finite,
    check_finite_losses,
    has_mask_head,
)
from ..utils.feature_levels import measure_levels
from ..utils.precision import autocast
from .mixin import DetectorMixin, get_unpadded_size
from .multi_view import get_canvas_divisor

_TRAINABLE_PREFIXES = dict(
    all='', aggregator='homography_neck.aggregator.', homographies=HOMOGRAPHIES_KEY
)


@MODELS.register_module()
class GeoShiftDetector(DetectorMixin):
    """A detector that extracts features from N warped views of each image.

    The result is also an instance of the base detector's class. Its checkpoint keys are those of
    that class, plus ``homography_neck.*``.

    Args:
        detector_type: Name or class of the base detector.
        homography_neck: Config of the ``HomographyNeck``.
        precision: ``'fp32'``, ``'bf16'`` or ``'auto'``. See ``DetectorMixin``.
        trainable: ``'all'``; ``'aggregator'``, with random homographies (stage 2); or
            ``'homographies'`` (Ours-h). Frozen modules also keep their normalisation statistics.
        recompute: Whether to use activation checkpointing in the backbone and neck, with one
            segment per view.
        **kwargs: ``fast_layers`` (see ``DetectorMixin``) and the base detector's arguments.
    """

    def __init__(
        self,
        detector_type: str | type,
        homography_neck: dict[str, Any] | None = None,
        precision: str = 'fp32',
        trainable: str = 'all',
        recompute: bool = False,
        **kwargs: Any,
    ) -> None:
        check_choice('model.trainable', trainable, tuple(_TRAINABLE_PREFIXES))
        super().__init__(precision, **kwargs)
        self.trainable, self.recompute = trainable, recompute
        self._image_sizes: Tensor | None = None
        self._views: Sequence[Sequence[View]] | None = None
        self._bypasses_views = False
        self._features: tuple[Tensor, ...] | None = None
        defaults = dict(type=HomographyNeck, levels=measure_levels(self, super().extract_feat))
        if (homography_neck or {}).get('base_size'):
            if has_mask_head(self) or trainable == 'aggregator':
                raise GeoShiftError(
                    'homography_neck.base_size supports no mask head, and has no stage 2 '
                    "(model.trainable='aggregator')"
                )
            pad_size_divisor = getattr(self.data_preprocessor, 'pad_size_divisor', 1)
            defaults['divisor'] = get_canvas_divisor(pad_size_divisor)
        self.homography_neck = MODELS.build(homography_neck or {}, default_args=defaults)
        for aggregator in self.homography_neck.aggregator:
            if self.fast_layers and isinstance(aggregator, ConvAggregator):
                apply_fast_layers(aggregator)
                convert_to_channels_last(aggregator)
        self._unfrozen_names = [name for name, p in self.named_parameters() if p.requires_grad]
        self.set_trainable(trainable)

    @property
    def has_fitted_views(self) -> bool:
        """Whether the neck has a ``base_size``, so that its views are the target's alone."""
        return bool(getattr(self.homography_neck, 'base_size', None))

    def set_trainable(self, trainable: str) -> None:
        """Select the trainable parameters. Those that the base config froze stay frozen.

        Args:
            trainable: ``'all'``, ``'aggregator'`` or ``'homographies'``.
        """
        self.trainable = trainable
        for name in self._unfrozen_names:
            self.get_parameter(name).requires_grad_(name.startswith(_TRAINABLE_PREFIXES[trainable]))
        self.homography_neck.random_views = trainable == 'aggregator'
        self.train(self.training)

    def train(self, mode: bool = True) -> GeoShiftDetector:
        """Set the training mode, and keep the norm layers of frozen modules in eval mode."""
        super().train(mode)
        for name, module in self.named_modules():
            # Only norm layers: DETR heads build their training-only queries in train mode.
            has_statistics = isinstance(module, nn.modules.batchnorm._NormBase)
            if has_statistics and not name.startswith(_TRAINABLE_PREFIXES[self.trainable]):
                module.eval()
        return self

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        """Extract the aggregated features of the views."""
        if self._features:
            return self._features
        self.homography_neck.check_homographies()
        with autocast(self.precision, batch_inputs.device):
            if self._bypasses_views:
                maps = self._extract_view_feat(batch_inputs)
                outs = tuple(level.to(batch_inputs.dtype).contiguous() for level in maps)
            else:
                views = [self._views] if self._views else []
                outs = self.homography_neck(
                    batch_inputs, self._extract_view_feat, self._image_sizes, *views
                )
        if self.training:
            # On NaN, assigners and samplers fail with unclear errors before any loss exists.
            check_finite({'The output of extract_feat': [level.sum() for level in outs]})
        return outs

    def _extract_view_feat(self, views: Tensor) -> Sequence[Tensor]:
        if not (self.recompute and self.training and torch.is_grad_enabled()):
            return self._extract_base_feat(views)
        if not has_frozen_norms(get_trunk(self)):
            raise GeoShiftError(
                'model.recompute would update BatchNorm statistics twice, from partial batches. '
                'Freeze them in the backbone and neck, for example with norm_eval=True.'
            )
        chunks = views.tensor_split(min(len(views), len(self.homography_neck.homographies)))
        outs = [checkpoint(self._extract_base_feat, chunk, use_reentrant=False) for chunk in chunks]
        return [concat_chunks(level) for level in zip(*outs, strict=True)]

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Any]:
        """Compute the base detector's losses on source images, and check that they are finite."""
        if not self.has_fitted_views:
            return self._compute_losses(batch_inputs, batch_data_samples)
        if self.trainable == 'homographies':  # The source trains nothing.
            return {}
        with self._set_context(_bypasses_views=True):
            return self._compute_losses(batch_inputs, batch_data_samples)

    def compute_target_losses(self, batch_inputs: Tensor, samples: SampleList) -> dict[str, Any]:
        """Compute the losses on target images, which train the homographies.

        Args:
            batch_inputs: Preprocessed images, shape (B, C, H, W). For fitted views, whole frames.
            samples: Their pseudo-labels, in input pixels.

        Returns:
            The base detector's losses. For fitted views, those under a random perturbation of the
            homographies, and ``loss_cls_views``, which alone trains the homographies.
        """
        if not self.has_fitted_views:
            return self._compute_losses(batch_inputs, samples)
        neck = self.homography_neck
        neck.learned.fill_(True)
        pair, step = perturb_homographies(neck.homographies)
        sizes = [sample.img_shape[:2] for sample in samples]
        losses: dict[str, Any] = {}
        errors = []
        # A backward pass for the second perturbation would cost 50% more, on the same frames.
        for params, is_trained in zip(pair, (self.trainable == 'all', False), strict=True):
            views = [neck.build_views(size, params) for size in sizes]
            head_samples = map_to_head_frame(samples, sizes, views, neck.divisor)
            with (
                self._set_context(_image_sizes=torch.tensor(sizes), _views=views),
                nullcontext() if is_trained else torch.no_grad(),
            ):
                features = self.extract_feat(batch_inputs)
            with self._set_context(_features=features):
                errors.append(self._measure_error(batch_inputs, head_samples))
                if is_trained:
                    losses = self._compute_losses(batch_inputs, head_samples)
        return dict(losses, loss_cls_views=build_view_loss(errors, step))

    @torch.no_grad()
    def _measure_error(self, batch_inputs: Tensor, samples: SampleList) -> Tensor:
        """Return the mean ``compute_detection_error`` of the heads in evaluation mode."""
        was_training = self.training
        self.eval()
        inputs = [DetDataSample(metainfo=sample.metainfo) for sample in samples]
        results = super().predict(batch_inputs, inputs, rescale=False)
        self.train(was_training)
        pairs = zip(results, samples, strict=True)
        errors = [compute_detection_error(r.pred_instances, s.gt_instances) for r, s in pairs]
        return torch.stack(errors).mean()

    def _compute_losses(self, batch_inputs: Tensor, samples: SampleList) -> dict[str, Any]:
        sizes = torch.tensor([sample.img_shape[:2] for sample in samples])
        with self._set_context(_image_sizes=sizes):
            losses = super().loss(batch_inputs, samples)
        check_finite_losses(losses)
        return losses

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """Predict with the base detector's heads."""
        with self._enter_head_frame(batch_data_samples) as head_samples:
            if not self.has_fitted_views:
                return super().predict(batch_inputs, head_samples, rescale=rescale)
            results = super().predict(batch_inputs, head_samples, rescale=True)
        for sample, result in zip(batch_data_samples, results, strict=True):
            sample.pred_instances = instances = result.pred_instances  # In input pixels.
            if rescale:
                factors = instances.bboxes.new_tensor(sample.get('scale_factor', (1, 1)))
                instances.bboxes = instances.bboxes / factors.repeat(2)
        return batch_data_samples

    def _forward(self, batch_inputs: Tensor, batch_data_samples: OptSampleList = None) -> Any:
        with self._enter_head_frame(batch_data_samples) as head_samples:
            return super()._forward(batch_inputs, head_samples)

    @contextmanager
    def _enter_head_frame(self, samples: OptSampleList) -> Iterator[Any]:
        """Yield test samples that describe the frame in which the heads run."""
        sizes = [get_unpadded_size(sample) for sample in samples or ()]
        if sizes and self.has_fitted_views:
            neck = self.homography_neck
            neck.check_homographies()
            views = list(map(neck.build_views, sizes))
            samples = map_to_head_frame(samples, sizes, views, neck.divisor)
        with self._set_context(_image_sizes=torch.tensor(sizes) if sizes else None):
            yield samples

    @contextmanager
    def _set_context(self, **values: Any) -> Iterator[None]:
        """Pass values to ``extract_feat``, which MMDetection calls without data samples."""
        previous = {name: getattr(self, name) for name in values}
        self.__dict__.update(values)
        try:
            yield
        finally:
            self.__dict__.update(previous)
