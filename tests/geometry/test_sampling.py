import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from mmgeoshift.geometry import sample_homographies, unwarp_features, warp_images
from mmgeoshift.geometry.homography import build_image_from_view, build_view_from_image

scales, perspectives = st.floats(0.5, 2), st.floats(-0.5, 0.5)
homographies = st.tuples(scales, scales, perspectives, perspectives)
shapes = st.tuples(st.integers(24, 90), st.integers(24, 90))


def build_opencv_matrix(params, height, width):
    """Eq. 1 on OpenCV's coordinates, in which pixel centres are whole numbers."""
    sx, sy, lx, ly = params
    unit = max(height, width) / 2
    to_pixels = np.array([[unit, 0, (width - 1) / 2], [0, unit, (height - 1) / 2], [0, 0, 1]])
    return to_pixels @ np.array([[sx, 0, 0], [0, sy, 0], [lx, ly, 1]]) @ np.linalg.inv(to_pixels)


def make_coordinate_image(height, width):
    """An image whose two channels hold each pixel's own x and y."""
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing='ij')
    return torch.stack([x, y])[None] + 0.5


@given(homographies)
def test_closed_form_inverse(params):
    params = torch.tensor(params, dtype=torch.float64)
    torch.testing.assert_close(
        build_image_from_view(params), build_view_from_image(params).inverse()
    )


def test_sampled_homographies_cover_paper_ranges():
    draws = sample_homographies(5000)
    assert draws.amin(0).tolist() == pytest.approx([0.5, 0.5, -0.5, -0.5], abs=0.01)
    assert draws.amax(0).tolist() == pytest.approx([2, 2, 0.5, 0.5], abs=0.01)


@given(homographies, shapes)
def test_warp_matches_opencv(params, shape):
    image = np.random.default_rng(0).random((*shape, 3), dtype=np.float32)
    matrix = build_opencv_matrix(params, *shape)
    expected = cv2.warpPerspective(image, matrix, shape[::-1])
    coverage = cv2.warpPerspective(np.ones(shape, np.float32), matrix, shape[::-1])

    tensor = torch.from_numpy(image).permute(2, 0, 1)[None]
    view = warp_images(tensor, torch.tensor([shape]), torch.tensor([params]))[0, 0].permute(1, 2, 0)

    # OpenCV fades the outermost pixel to black, and may round positions to 1/32 pixel.
    inside = coverage > 0.9999
    assert inside.mean() > 0.1
    np.testing.assert_allclose(view.numpy()[inside], expected[inside], atol=0.03)
    assert not view.numpy()[coverage == 0].any()


@given(homographies, shapes)
def test_warp_is_independent_of_padding(params, shape):
    # In float32, a position at the border may round by 1e-5 pixels into the padding.
    image, params = torch.rand(1, 3, *shape).double(), torch.tensor([params]).double()
    padded = F.pad(image, (0, 128 - shape[1], 0, 100 - shape[0]), value=99.0)
    images = torch.cat([padded, torch.rand(1, 3, 100, 128)])
    views = warp_images(images, torch.tensor([shape, (100, 128)]), params)
    unpadded = warp_images(image, torch.tensor([shape]), params)
    torch.testing.assert_close(views[:1, ..., : shape[0], : shape[1]], unpadded, atol=1e-9, rtol=0)
    assert (views[0, :, :, shape[0] :] == 99).all()


def test_warp_masks_points_beyond_horizon():
    # Without the check on depth, the image would appear a second time, mirrored, on the right.
    params = torch.tensor([[0.1, 0.1, 2.0, 0.0]], requires_grad=True)
    view = warp_images(torch.ones(1, 1, 65, 65), torch.tensor([[65, 65]]), params)
    assert view[..., :34].any()
    assert not view[..., 34:].any()
    view.sum().backward()
    assert params.grad.isfinite().all()


@pytest.mark.parametrize('stride', [4, 8, 16, 32, 64, 128])
@pytest.mark.parametrize('patches', [False, True])
def test_unwarped_features_align_with_image(stride, patches):
    sizes = torch.tensor([[1024, 1280], [750, 1001]])
    params = torch.tensor([[1.6, 1.3, 0.0, 0.0], [0.8, 0.9, 0.1, -0.1], [1.2, 0.7, -0.15, 0.05]])

    def extract_feat(images):
        return F.avg_pool2d(images, stride) if patches else images[..., ::stride, ::stride]

    images = make_coordinate_image(1024, 1280).expand(2, -1, -1, -1)
    features = extract_feat(warp_images(images, sizes, params).flatten(0, 1)).unflatten(0, (2, 3))
    aligned, mask = unwarp_features(features, sizes, params, stride, stride / 2 if patches else 0.5)

    expected = extract_feat(images)[:, None]
    extent = sizes.flip(1)[:, None, :, None, None]
    # Cells near an edge of the image or of a view mix with what lies beyond it.
    interior = ((expected - extent / 2).abs() < 0.22 * extent).all(2, keepdim=True) & mask
    assert interior.flatten(2).any(2).all()
    # The tolerance covers interpolation error. A half-cell shift would exceed it tenfold.
    assert ((aligned - expected).abs() * interior).max() < 0.015 * stride
    assert not (aligned * ~mask).any()


def test_unwarp_masks_cells_outside_zoomed_view():
    zoom = torch.tensor([[2.0, 1.0, 0.0, 0.0]])
    _, mask = unwarp_features(torch.ones(1, 1, 1, 8, 8), torch.tensor([[64, 64]]), zoom, 8, 4.0)
    assert mask[0, 0, 0].tolist() == [[False] * 2 + [True] * 4 + [False] * 2] * 8


def test_gradcheck_on_homography_parameters():
    params = torch.tensor([[1.31, 0.83, 0.17, -0.23], [0.73, 1.57, -0.29, 0.11]]).double()
    sizes = torch.tensor([[10, 14], [9, 11]])
    images, features = torch.rand(2, 2, 10, 14).double(), torch.rand(2, 2, 2, 5, 7).double()
    params.requires_grad_()
    assert torch.autograd.gradcheck(lambda p: warp_images(images, sizes, p), params)
    assert torch.autograd.gradcheck(lambda p: unwarp_features(features, sizes, p, 2)[0], params)


def test_warp_is_unchanged_under_autocast():
    image, sizes = make_coordinate_image(40, 1500), torch.tensor([[40, 1500]])
    params = sample_homographies(2)
    with torch.autocast('cpu', torch.bfloat16):
        views = warp_images(image, sizes, params)
    assert torch.equal(views, warp_images(image, sizes, params))
