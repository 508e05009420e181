import pytest
import torch
import torch.nn.functional as F

from mmgeoshift import GeoShiftError
from mmgeoshift.geometry import unwarp_features
from mmgeoshift.models import FeatureLevel, HomographyNeck

LEVELS = [FeatureLevel(3, 2, 1.0), FeatureLevel(3, 4, 2.0)]


def extract_pyramid(images):
    return F.avg_pool2d(images, 2), F.avg_pool2d(images, 4)


@pytest.mark.parametrize('count', [1, 2, 9])
def test_all_views_run_as_one_batch(count):
    images, batches = torch.rand(2, 3, 16, 24), []
    maps = HomographyNeck(LEVELS, count)(
        images, lambda x: batches.append(len(x)) or extract_pyramid(x)
    )
    assert batches == [2 * count]
    assert [m.shape for m in maps] == [m.shape for m in extract_pyramid(images)]
    assert all(m.is_contiguous() for m in maps)


def test_gradcheck():
    neck = HomographyNeck(LEVELS, 2, aggregator=dict(type='MeanAggregator')).double()
    images = torch.rand(1, 3, 8, 12).double()

    def run_neck(params):
        return torch.func.functional_call(
            neck, dict(homographies=params), (images, extract_pyramid)
        )

    assert torch.autograd.gradcheck(run_neck, neck.homographies.detach().requires_grad_())


def test_random_views_are_sampled_only_in_training():
    neck, images = HomographyNeck(LEVELS), torch.rand(2, 3, 16, 24)
    neck.random_views = True
    assert not torch.equal(neck(images, extract_pyramid)[0], neck(images, extract_pyramid)[0])
    assert not neck.learned
    neck.eval()
    assert torch.equal(neck(images, extract_pyramid)[0], neck(images, extract_pyramid)[0])


@pytest.mark.parametrize('count', [1, 5])
@pytest.mark.parametrize('size', [(24, 80), (48, 48), (80, 24)])
def test_random_start_covers_the_frame(count, size):
    for _ in range(5):
        params = HomographyNeck(LEVELS, count).homographies
        _, mask = unwarp_features(torch.ones(1, count, 1, *size), torch.tensor([size]), params, 1)
        assert mask.any(1).float().mean() > 0.998


def test_init():
    assert HomographyNeck(LEVELS, 2, 'identity').homographies.tolist() == [[1, 1, 0, 0]] * 2
    assert HomographyNeck(LEVELS, init=[[2, 1, 0, 0.5]]).homographies.tolist() == [[2, 1, 0, 0.5]]
    assert HomographyNeck(LEVELS).homographies.shape == (5, 4)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(init=[[1, 1, 0, 0], [1, 0, 0, 0]]), r'homography 1, \[1, 0, 0, 0\], is singular'),
        (dict(init=[[1, 1, float('nan'), 0]]), 'singular'),
        (dict(init='zoom'), 'init must be'),
        (dict(init=[1, 1, 0, 0]), 'init must be'),
        (dict(init=[[1, 1, 0, 0], [1]]), 'init must be'),
        (dict(init=[]), 'init must be'),
        (dict(init=[[1, 1, 0, 0]], num_homographies=2), '1 rows, but num_homographies is 2'),
        (dict(num_homographies=0), 'from 1 to 256'),
        (dict(num_homographies=10**9), 'from 1 to 256'),
    ],
)
def test_invalid_settings_raise(options, message):
    with pytest.raises(GeoShiftError, match=message):
        HomographyNeck(LEVELS, **options)


def test_conditioned_homographies_start_shared_and_depend_on_image():
    options = dict(
        init=[[1.5, 0.8, 0.2, 0], [1, 1, 0, -0.3]], aggregator=dict(type='MeanAggregator')
    )
    neck, images = HomographyNeck(LEVELS, **options, conditioned=True), torch.rand(2, 3, 16, 24)
    sizes = torch.tensor([[16, 24], [12, 20]])
    shared = HomographyNeck(LEVELS, **options)(images, extract_pyramid, sizes)
    torch.testing.assert_close(neck(images, extract_pyramid, sizes), shared)

    neck(images, extract_pyramid, sizes)[0].square().sum().backward()
    assert neck.homographies_by_image.weight.grad.count_nonzero() > 500
    neck.homographies_by_image.weight.data.normal_()
    params = neck.homographies_by_image(neck.homographies, images, sizes)
    assert not torch.allclose(*params, atol=0.01)
    for index, rows in enumerate(params.tolist()):
        expected = HomographyNeck(LEVELS, **dict(options, init=rows))(
            images, extract_pyramid, sizes
        )
        torch.testing.assert_close(
            neck(images, extract_pyramid, sizes)[0][index], expected[0][index]
        )

    images[1, :, 12:] = 9  # The conditioner must ignore padding.
    torch.testing.assert_close(neck.homographies_by_image(neck.homographies, images, sizes), params)
