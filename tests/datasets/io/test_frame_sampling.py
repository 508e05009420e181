import weakref

import cv2
import numpy as np
import pytest

from mmgeoshift import GeoShiftError
from mmgeoshift.datasets.io import Frame, FrameSource
from mmgeoshift.datasets.io.frame_sampling import FrameSampler
from tests.helpers.footage import encode_video, get_square_index, make_square_frame

BLACK = np.zeros((64, 160, 3), np.uint8)


@pytest.fixture(params=['images', 'video'])
def open_footage(request, tmp_path):
    def write_and_open(images):
        if request.param == 'video':
            return FrameSource(encode_video(tmp_path / 'a.mp4', images))
        for index, image in enumerate(images):
            cv2.imwrite(str(tmp_path / f'{index:03}.png'), image)
        return FrameSource(tmp_path)

    return write_and_open


def add_noise(image, seed):
    noise = np.random.default_rng(seed).normal(0, 2, image.shape)
    return (image + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize('length', [1, 3, 50])
def test_sample_covers_whole_length(length, open_footage):
    frames = open_footage([make_square_frame(index) for index in range(length)]).sample(4)
    indices = [get_square_index(frame.image) for frame in frames]
    assert indices == [int(frame.name.removesuffix('.png')) for frame in frames]
    assert indices == pytest.approx(np.linspace(0, length - 1, min(length, 4)), abs=length / 5)


def test_blank_and_repeated_frames_are_replaced(open_footage):
    images = [BLACK] * 40 + [make_square_frame(index) for index in (0, 9, 18) * 3 + (27,)]
    frames = open_footage(images).sample(6)
    assert sorted(get_square_index(frame.image) for frame in frames) == [0, 9, 18, 27]


@pytest.mark.parametrize(
    ('images', 'message'),
    [
        ([BLACK] * 5, '5 are blank'),
        ([add_noise(BLACK + 20 * index, index) for index in range(1, 6)], '5 are blank'),
        ([add_noise(make_square_frame(0), seed) for seed in range(5)], '5 are one repeated'),
    ],
)
def test_footage_without_usable_frames_is_rejected(images, message, open_footage):
    with pytest.raises(GeoShiftError, match=f'no usable frames: .*{message}'):
        open_footage(images).sample(3)


def test_one_small_moving_object_makes_frames_distinct(open_footage):
    background = cv2.resize(make_square_frame(0) // 2, (640, 480))
    images = [background.copy() for _ in range(6)]
    for index, image in enumerate(images):
        image[400:404, 10 + 9 * index : 14 + 9 * index] = 80
    assert len(open_footage(images).sample(6)) == 6


def test_stream_sampling_holds_at_most_twice_the_count():
    rng, references, live_counts = np.random.default_rng(0), [], []

    def load_frame():
        frame = Frame('', rng.integers(256, size=(32, 32, 3), dtype=np.uint8))
        references.append(weakref.ref(frame))
        live_counts.append(sum(reference() is not None for reference in references))
        return frame

    assert len(FrameSampler(5).sample_stream([load_frame] * 5000)) == 5
    assert max(live_counts) <= 10
