"""N learnable views around a detector's feature extractor (Fig. 3 of the GeoShift paper)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ...geometry import (
    IDENTITY,
    sample_covering_homographies,
    sample_homographies,
    unwarp_features,
    warp_images,
)
from ...geometry.boxes import Size
from ...structures.view import View
from ...utils.errors import GeoShiftError
from ..utils.feature_levels import FeatureLevel
from .conditioner import Conditioner
from .fitted_views import MAX_PERSPECTIVE, build_fitted_views, extract_aligned_features

MAX_HOMOGRAPHIES = 256
MAX_BUDGET = 32
# At this scale, a view shrinks an image to a few pixels.
MIN_SCALE = 0.01


@MODELS.register_module()
class HomographyNeck(nn.Module):
    """Warp images, extract the features of all views at once, then unwarp and aggregate.

    Args:
        levels: The extractor's feature levels. ``GeoShiftDetector`` measures and supplies them.
        num_homographies: N. Defaults to the length of an ``init`` list, or else to 5.
        init: ``'random'``, a draw whose views together cover the frame; ``'identity'``; N rows of
            ``[sx, sy, lx, ly]``; or ``'search'``, for which ``MeanTeacher``'s labeller finds them.
        aggregator: Config of the aggregator of each level, ``ConvAggregator`` by default.
        conditioned: Whether to adjust the homographies per image, for data from several cameras.
        base_size: The detector's test size. It selects fitted views: each has a canvas that holds
            the whole frame, the identity fits the frame inside this size, and source images bypass
            them. By default, a view has the input's own canvas, as in the paper.
        budget: The maximum area of the fitted views' canvases, as a multiple of the identity's.
        divisor: The multiple to which fitted views are padded. ``GeoShiftDetector`` supplies it.

    Attributes:
        homographies: The (N, 4) parameters.
        learned: Whether they have been trained. Saved in checkpoints.
        random_views: Whether to sample new homographies at every training iteration (stage 2).
    """

    learned: Tensor
    initial: Tensor

    def __init__(
        self,
        levels: Sequence[FeatureLevel],
        num_homographies: int | None = None,
        init: str | Sequence[Sequence[float]] = 'random',
        aggregator: dict[str, Any] | None = None,
        conditioned: bool = False,
        base_size: Sequence[int] | None = None,
        budget: float = 4.0,
        divisor: int = 32,
    ) -> None:
        super().__init__()
        _check_fitted_options(base_size, budget, init, conditioned)
        self.base_size, self.budget, self.divisor = base_size, budget, divisor
        self.needs_search = init == 'search'
        initial = _build_initial_params(init, num_homographies)
        self.levels = tuple(levels)
        self.random_views = False
        self.homographies = nn.Parameter(initial.clone())
        # The name starts with 'homographies', so that selecting them by prefix includes it.
        self.homographies_by_image = Conditioner(len(initial)) if conditioned else None
        self.register_buffer('initial', initial, persistent=False)
        self.register_buffer('learned', torch.tensor(False))
        self.check_homographies()
        self.aggregator = nn.ModuleList(
            MODELS.build(
                aggregator or dict(type='ConvAggregator'),
                default_args=dict(num_views=len(initial), level=level),
            )
            for level in self.levels
        )

    def forward(
        self,
        images: Tensor,
        extract_feat: Callable[[Tensor], Sequence[Tensor]],
        sizes: Tensor | None = None,
        views: Sequence[Sequence[View]] | None = None,
    ) -> tuple[Tensor, ...]:
        """Extract the aggregated features of the views.

        Args:
            images: Normalised batch of shape (B, C, H, W), padded at the bottom and right.
            extract_feat: The backbone and neck.
            sizes: Unpadded (height, width) of each image, shape (B, 2). Defaults to (H, W).
            views: The fitted views of each image. Defaults to those of the homographies.

        Returns:
            Contiguous feature maps in at least fp32, with the shapes of
            ``extract_feat(images)`` or, for fitted views, those of the head frame.
        """
        if sizes is None:
            sizes = torch.tensor(images.shape[-2:]).expand(len(images), 2)
        if self.base_size:
            return self._forward_fitted(images, extract_feat, sizes.tolist(), views)
        sizes = sizes.to(self.homographies.device, non_blocking=True)
        params = self._get_params(images, sizes)
        warped = warp_images(images, sizes, params)
        outs = []
        levels = (x.unflatten(0, warped.shape[:2]) for x in extract_feat(warped.flatten(0, 1)))
        for features, level, aggregator in zip(levels, self.levels, self.aggregator, strict=True):
            aligned, mask = unwarp_features(features, sizes, params, level.stride, level.offset)
            # mmcv's RoIAlign reads raw NCHW memory, and has no bf16 kernel.
            outs.append(aggregator(aligned, mask).to(aligned.dtype).contiguous())
        return tuple(outs)

    def build_views(self, size: Size, params: Tensor | None = None) -> list[View]:
        """Build the fitted views of an image.

        Args:
            size: The image's unpadded (height, width).
            params: The (N, 4) parameters. Defaults to ``homographies``.

        Returns:
            N views, relative to the image.
        """
        rows = (self.homographies if params is None else params).tolist()
        return build_fitted_views(rows, size, self.base_size or size)

    def _forward_fitted(
        self,
        images: Tensor,
        extract_feat: Callable[[Tensor], Sequence[Tensor]],
        sizes: Sequence[Size],
        views: Sequence[Sequence[View]] | None,
    ) -> tuple[Tensor, ...]:
        frames = [image[:, :h, :w] for image, (h, w) in zip(images, sizes, strict=True)]
        views = views or list(map(self.build_views, sizes))
        aligned = extract_aligned_features(frames, views, extract_feat, self.levels, self.divisor)
        pairs = zip(self.aggregator, aligned, strict=True)
        return tuple(module(x, mask).to(x.dtype).contiguous() for module, (x, mask) in pairs)

    def _get_params(self, images: Tensor, sizes: Tensor) -> Tensor:
        if self.training and self.random_views:
            return sample_homographies(len(self.homographies), self.homographies.device)
        if self.training and self.homographies.requires_grad and torch.is_grad_enabled():
            self.learned.fill_(True)
        if self.homographies_by_image is not None:
            return self.homographies_by_image(self.homographies, images, sizes)
        return self.homographies

    @torch.no_grad()
    def restore_init(self) -> None:
        """Reset the homographies to the config's ``init``, unless the loaded ones were learned."""
        if not self.learned:
            self.homographies.copy_(self.initial)

    def check_homographies(self) -> None:
        """Raise ``GeoShiftError`` if a homography is singular. This synchronises the device."""
        params = self.homographies.detach()
        valid = params.isfinite().all(1) & (params[:, :2].abs() >= MIN_SCALE).all(1)
        if not valid.all():
            index = int(valid.int().argmin())
            values = ', '.join(f'{value:g}' for value in params[index].tolist())
            raise GeoShiftError(
                f'homography_neck: homography {index}, [{values}], is singular. All four values '
                f'must be finite, and sx and sy at least {MIN_SCALE} in magnitude. Correct `init` '
                'or, if this happened during training, lower `adam_lr`.'
            )
        if self.base_size and not (
            (params[:, :2] > 0).all()
            and (params[:, 2:].abs().sum(1) <= MAX_PERSPECTIVE + 1e-4).all()
        ):
            raise GeoShiftError(
                f'homography_neck: with base_size, sx and sy must be positive and |lx| + |ly| at '
                f'most {MAX_PERSPECTIVE}, not {params.tolist()}'
            )


def _check_fitted_options(base_size: Any, budget: float, init: Any, conditioned: bool) -> None:
    if base_size is None:
        if init == 'search':
            raise GeoShiftError(
                "homography_neck.init='search' needs homography_neck.base_size: the scale of the "
                "Resize in the detector's test pipeline, such as (1333, 800)"
            )
        return
    is_pair = isinstance(base_size, list | tuple) and len(base_size) == 2
    if not (is_pair and all(isinstance(side, int) and side > 0 for side in base_size)):
        raise GeoShiftError(
            f'homography_neck.base_size must be two positive integers, not {base_size!r}'
        )
    if not 1 <= budget <= MAX_BUDGET:
        raise GeoShiftError(f'homography_neck.budget must be from 1 to {MAX_BUDGET}, not {budget}')
    if conditioned or init == 'random':
        raise GeoShiftError(
            "With homography_neck.base_size, set init to 'search', 'identity' or a list of rows, "
            'and leave conditioned=False'
        )


def _build_initial_params(init: str | Sequence[Sequence[float]], count: int | None) -> Tensor:
    if count is not None and not (isinstance(count, int) and 1 <= count <= MAX_HOMOGRAPHIES):
        raise GeoShiftError(
            f'homography_neck.num_homographies must be an integer from 1 to '
            f'{MAX_HOMOGRAPHIES}, not {count!r}'
        )
    if init == 'random':
        return sample_covering_homographies(count or 5)
    if init in ('identity', 'search'):
        return torch.tensor([IDENTITY] * (count or 5))
    format_error = GeoShiftError(
        f"homography_neck.init must be 'random', 'identity', 'search' or a list of 1 to "
        f'{MAX_HOMOGRAPHIES} rows [sx, sy, lx, ly], not {init!r}'
    )
    try:
        rows = torch.tensor(init, dtype=torch.float32)
    except (TypeError, ValueError) as error:
        raise format_error from error
    if rows.ndim != 2 or rows.size(1) != 4 or len(rows) > MAX_HOMOGRAPHIES:
        raise format_error
    if count not in (None, len(rows)):
        raise GeoShiftError(
            f'homography_neck.init has {len(rows)} rows, but num_homographies is {count}'
        )
    return rows
