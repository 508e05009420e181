import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from mmgeoshift import GeoShiftError
from mmgeoshift.datasets.io import FrameSource
from tests.helpers.footage import encode_video, get_square_index, make_square_frame
from tests.helpers.squares import write_video

IMAGES = [make_square_frame(index) for index in range(60)]
MJPEG = dict(codec='mjpeg', pix_fmt='yuvj420p')


def get_packet_offsets(path):
    with av.open(str(path)) as container:
        return [packet.pos for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize('name', ['a.mkv', 'a.mp4', 'a.ts'])
def test_variable_frame_rate_is_not_damage(name, tmp_path):
    times = [*range(30), *range(30, 120, 3)]
    source = FrameSource(encode_video(tmp_path / name, IMAGES, times))
    frames = list(source)
    assert [frame.name for frame in frames] == [str(index) for index in range(60)]
    assert [10 * frame.timestamp for frame in frames] == pytest.approx(times)
    assert source.skipped == {}


def test_transport_stream_cut_inside_a_packet_is_reported(tmp_path):
    path = encode_video(tmp_path / 'a.ts', IMAGES)
    path.write_bytes(path.read_bytes()[: get_packet_offsets(path)[30] + 12])
    source = FrameSource(path)
    assert [get_square_index(frame.image) for frame in source] == list(range(30))
    assert 'incomplete packet' in source.skipped['a.ts']


def test_raw_bitstream_is_read(tmp_path):
    source = FrameSource(encode_video(tmp_path / 'a.h264', IMAGES))
    assert [(f.index, get_square_index(f.image)) for f in source] == [(i, i) for i in range(60)]
    assert source.skipped == {}


@pytest.mark.parametrize(('name', 'options'), [('live.mkv', {}), ('a.avi', MJPEG)])
def test_truncation_is_reported(name, options, tmp_path):
    path = encode_video(tmp_path / name, IMAGES, **options)
    path.write_bytes(path.read_bytes()[: get_packet_offsets(path)[30] + 12])
    for _ in range(2):  # FFmpeg's log drops a repeated message by default.
        source = FrameSource(path)
        assert len(list(source)) == 30
        assert 'truncated: 30 frames were read' in source.skipped[name]


@pytest.mark.parametrize(
    ('name', 'options'), [('a.mkv', {}), ('a.mp4', {}), ('a.ts', {}), ('a.avi', MJPEG)]
)
def test_frames_after_a_gap_keep_their_index_and_timestamp(name, options, tmp_path):
    path = encode_video(tmp_path / name, IMAGES, **options)
    data, offsets = bytearray(path.read_bytes()), get_packet_offsets(path)
    data[offsets[30] : offsets[39]] = bytes(offsets[39] - offsets[30])
    path.write_bytes(data)
    source = FrameSource(path)
    frames = list(source)
    assert len(frames) < 60
    for frame in frames:
        assert frame.index == round(10 * frame.timestamp) == get_square_index(frame.image)
    assert frames[-1].index == 59
    assert 'are lost' in source.skipped[name]


@pytest.mark.parametrize('header_count', [4, 25])
def test_header_frame_count_is_not_trusted(header_count, tmp_path):
    path = write_video(tmp_path / 'a.avi', IMAGES[:10])
    data = bytearray(path.read_bytes())
    for chunk, offset in ((b'avih', 24), (b'strh', 40)):
        struct.pack_into('<I', data, data.index(chunk) + offset, header_count)
    path.write_bytes(data)
    source = FrameSource(path)
    assert (len(list(source)), source.skipped) == (10, {})


def test_sample_aspect_ratio_is_applied(tmp_path):
    def setup(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    image = FrameSource(encode_video(tmp_path / 'a.mp4', IMAGES[:2], setup=setup)).first.image
    assert image.shape == (64, 320, 3)
    assert np.flatnonzero(image[20, :, 2] > 128)[[0, -1]] == pytest.approx([20, 59], abs=1)


@pytest.mark.parametrize('degrees', [90, 180, -90])
def test_rotation_matches_opencv(degrees, tmp_path):
    path = encode_video(
        tmp_path / 'a.mp4', IMAGES[:2], setup=lambda stream: stream.set_display_rotation(degrees)
    )
    actual, expected = FrameSource(path).first.image, cv2.VideoCapture(str(path)).read()[1]
    assert actual.shape[:2] == ((64, 160) if degrees == 180 else (160, 64))
    assert np.abs(actual - expected.astype(int)).mean() < 2


@pytest.mark.parametrize('content', [b'', b'text'])
def test_unreadable_video_is_rejected_alone_and_skipped_in_a_directory(content, tmp_path):
    (tmp_path / 'a.mp4').write_bytes(content)
    with pytest.raises(GeoShiftError, match=r'a\.mp4: damaged, or not a video'):
        FrameSource(tmp_path / 'a.mp4')
    encode_video(tmp_path / 'b.MP4', IMAGES[:2])
    source = FrameSource(tmp_path)
    assert [frame.name for frame in source] == ['b.MP4#0', 'b.MP4#1']
    assert source.skipped == {'a.mp4': 'damaged, or not a video'}
