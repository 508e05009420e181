"""Warp images into views, and unwarp the views' features.

Shapes: B images, N views, C channels. Images are padded at the bottom and right. A view has the
same canvas as its image.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .homography import build_image_from_view, build_view_from_image

# Points this close to the horizon map far outside any canvas and have very large gradients.
_MIN_DEPTH = 1e-4


def warp_images(images: Tensor, sizes: Tensor, params: Tensor) -> Tensor:
    """Warp each image with N homographies.

    Args:
        images: Padded batch, shape (B, C, H, W).
        sizes: Unpadded (height, width) of each image, shape (B, 2).
        params: ``sx, sy, lx, ly``, shape (N, 4), or (B, N, 4) for per-image homographies.

    Returns:
        Views of shape (B, N, C, H, W). A pixel that maps outside the image or beyond the horizon
        is zero, the mean colour after normalisation. Padding is copied and never sampled.
    """
    params = promote_to_fp32(params)
    images = images.to(params.dtype)
    height, width = sizes.to(params)[:, None, None, None].unbind(-1)
    x, y = compute_cell_centres(images, 1, 0.5, params)
    u, v, valid = _project_points(build_image_from_view(params), x, y, height, width)
    # Clamp to the outermost pixel centres, so that padding is not interpolated.
    columns = torch.minimum(u, width - 0.5) - 0.5
    rows = torch.minimum(v, height - 0.5) - 0.5
    # Stack the views along the rows, so that no image is copied N times.
    views = _sample_images(images, columns.flatten(1, 2), rows.flatten(1, 2))
    views = views.unflatten(2, (params.size(-2), -1)).transpose(1, 2) * valid.unsqueeze(2)
    padding = (x > width) | (y > height)
    return torch.where(padding.unsqueeze(2), images.unsqueeze(1), views)


def unwarp_features(
    features: Tensor, sizes: Tensor, params: Tensor, stride: float, offset: float = 0.5
) -> tuple[Tensor, Tensor]:
    """Resample the views' features on the feature grid of the original image.

    Args:
        features: Features of the views, shape (B, N, C, h, w).
        sizes: Unpadded (height, width) of each image, shape (B, 2).
        params: The parameters that were passed to :func:`warp_images`.
        stride: Distance between cells in pixels.
        offset: Pixel coordinate of the centre of cell 0.

    Returns:
        Features (B, N, C, h, w), and a mask (B, N, 1, h, w) that is true where a view covers the
        cell. Features are zero where the mask is false.
    """
    params = promote_to_fp32(params)
    height, width = sizes.to(params)[:, None, None, None].unbind(-1)
    x, y = compute_cell_centres(features, stride, offset, params)
    # Heads also read cells in the padding. Each moves with the nearest point of the image, so
    # that an identity view reproduces the base detector's features everywhere.
    inner_x, inner_y = torch.minimum(x, width), torch.minimum(y, height)
    u, v, valid = _project_points(build_view_from_image(params), inner_x, inner_y, height, width)
    columns = (u + (x - inner_x) - offset) / stride
    rows = (v + (y - inner_y) - offset) / stride
    return sample_features(features.to(params.dtype), columns, rows, valid), valid.unsqueeze(2)


def promote_to_fp32(tensor: Tensor) -> Tensor:
    """Convert a tensor to at least single precision.

    Args:
        tensor: A tensor of any real dtype.

    Returns:
        ``tensor`` as float32, or unchanged if it is float64.
    """
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def compute_cell_centres(
    maps: Tensor, stride: float, offset: float, like: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the pixel coordinates x (w,) and y (h, 1) of the cell centres of ``maps``."""
    y, x = (torch.arange(n, dtype=like.dtype, device=like.device) for n in maps.shape[-2:])
    return x * stride + offset, y[:, None] * stride + offset


def _project_points(
    matrices: Tensor, x: Tensor, y: Tensor, height: Tensor, width: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Map pixel coordinates with (..., N, 3, 3) homographies, and flag those inside the canvas.

    The product is elementwise, because autocast would run a matmul in half precision.
    """
    m = matrices.movedim((-2, -1), (0, 1))[..., None, None]
    unit = torch.maximum(height, width) / 2
    x, y = x - width / 2, y - height / 2
    depth = (m[2, 0] * x / unit + m[2, 2]) + m[2, 1] * y / unit
    in_front = depth > _MIN_DEPTH
    depth = torch.where(in_front, depth, 1.0)
    u = ((m[0, 0] * x + m[0, 2] * unit) + m[0, 1] * y) / depth
    v = ((m[1, 0] * x + m[1, 2] * unit) + m[1, 1] * y) / depth
    valid = in_front & (u.abs() <= width / 2) & (v.abs() <= height / 2)
    return u + width / 2, v + height / 2, valid


def _sample_images(images: Tensor, columns: Tensor, rows: Tensor) -> Tensor:
    """Sample (B, C, H, W) images bilinearly at (B, h, w) fractional indices, with clamping."""
    if torch.are_deterministic_algorithms_enabled():
        # In this mode, the backward pass of grid_sample raises an error on CUDA.
        valid = torch.ones_like(rows[:, None], dtype=torch.bool)
        return sample_features(images[:, None], columns[:, None], rows[:, None], valid)[:, 0]
    height, width = images.shape[2:]
    grid = torch.stack([(2 * columns + 1) / width - 1, (2 * rows + 1) / height - 1], -1)
    return F.grid_sample(images, grid, padding_mode='border', align_corners=False)


def sample_features(maps: Tensor, columns: Tensor, rows: Tensor, valid: Tensor) -> Tensor:
    """Sample (B, N, C, h, w) maps bilinearly at fractional indices. Invalid cells are zero.

    The input is read channels-last, and the N views of a cell are written contiguously, which is
    the layout that the aggregator reads. ``grid_sample`` would need two transposes.
    """
    batch_size, num_views, channels, height, width = maps.shape
    y, y_weights = _compute_linear_taps(rows, height)
    x, x_weights = _compute_linear_taps(columns, width)
    first_rows = height * torch.arange(batch_size * num_views, device=maps.device)
    y = y + first_rows.view(batch_size, num_views, 1, 1, 1)
    indices = (width * y)[..., :, None] + x[..., None, :]
    weights = (y_weights * valid[..., None])[..., :, None] * x_weights[..., None, :]
    samples = F.embedding_bag(
        indices.movedim(1, 3).reshape(-1, 4),
        maps.movedim(2, 4).reshape(-1, channels),
        mode='sum',
        per_sample_weights=weights.movedim(1, 3).reshape(-1, 4),
    )
    return samples.view(batch_size, *valid.shape[2:], num_views, channels).permute(0, 3, 4, 1, 2)


def _compute_linear_taps(index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the two integer neighbours of a fractional index and their weights, each (..., 2)."""
    index = index.nan_to_num().clamp(0, size - 1)
    low = index.detach().floor()
    fraction = index - low
    neighbours = torch.stack([low, (low + 1).clamp(max=size - 1)], -1)
    return neighbours.long(), torch.stack([1 - fraction, fraction], -1)
