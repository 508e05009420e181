"""On any input, a parser returns valid data or raises GeoShiftError."""

import json
import math
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmgeoshift import GeoShiftError
from mmgeoshift.datasets.io import FrameSource
from mmgeoshift.datasets.io.images import read_image
from mmgeoshift.ptl.pool import read_pool
from mmgeoshift.ptl.settings import PoolSettings
from tests.helpers.annotation_samples import (
    EXPECTED,
    FILES,
    OPTIONS,
    convert_sample,
    make_image,
    write_files,
)

TOKENS = [
    *(b'', b'-', b'nan', b'1e999', b'9' * 30, b'\0', b'\xff'),
    *(b'\n', b',', b' ', b'"', b'<a>', b'&x;', b'[]'),
]
EDITS = st.lists(
    st.tuples(
        st.integers(0, 10**4), st.integers(0, 6), st.sampled_from(TOKENS) | st.binary(max_size=3)
    ),
    min_size=1,
    max_size=3,
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=6) | st.dictionaries(st.sampled_from(['size', 'counts']), inner)
    ),
    max_leaves=8,
)


def apply_edits(content, edits):
    data = bytearray(content.encode() if isinstance(content, str) else content)
    for offset, length, token in edits:
        start = offset % (len(data) + 1)
        data[start : start + length] = token
    return bytes(data)


def run_fuzzer(check, inputs, max_examples):
    """Call ``check(directory, input)``, and require both accepted and rejected inputs."""
    outcomes = Counter()

    @settings(max_examples=max_examples, derandomize=True)
    @given(inputs)
    def run_once(value):
        with tempfile.TemporaryDirectory() as directory:
            try:
                check(Path(directory), value)
            except GeoShiftError:
                outcomes['rejected'] += 1
            else:
                outcomes['accepted'] += 1

    run_once()
    assert outcomes['accepted'] and outcomes['rejected'], outcomes


@pytest.mark.parametrize('format', FILES)
def test_edited_label_files_give_valid_boxes_or_an_error(format, tmp_path):
    files = FILES[format]
    names = [name for name in files if isinstance(files[name], str) or 'instanceIds' in name]

    def check(directory, value):
        name, edits = value
        edited = {**files, name: apply_edits(files[name], edits)}
        _, images = convert_sample(format, directory, edited, **OPTIONS.get(format, {}))
        assert any(images)
        for boxes in images:
            for _, x, y, width, height, _ in boxes:
                assert 0 <= x < x + width <= 96.01
                assert 0 <= y < y + height <= 54.01
        return images

    assert check(tmp_path, (names[0], [])) == EXPECTED[format]
    run_fuzzer(check, st.tuples(st.sampled_from(names), EDITS), max_examples=60)


def test_edited_coco_files_give_valid_samples_or_an_error(tmp_path):
    records = dict(
        images=dict(id=1, file_name='a.jpg', width=96, height=54, altitude=1, radius=1),
        annotations=dict(image_id=1, category_id=1, bbox=[1, 1, 9, 9], iscrowd=0, segmentation=[]),
        categories=dict(id=1, name='car'),
    )

    def check(directory, edit):
        (section, key), value = edit
        coco = {name: [dict(record)] for name, record in records.items()}
        coco[section][0][key] = value
        write_files(directory, {'a.jpg': make_image(), 'a.json': json.dumps(coco)})
        files = PoolSettings(ann_file=str(directory / 'a.json'), images=str(directory))
        [pool_image] = read_pool(files, ['car'])
        FrameSource.from_samples([pool_image])
        [box] = pool_image.boxes.tolist()
        assert all(map(math.isfinite, box))
        assert pool_image.load_mask().shape == (54, 96)
        return box

    assert check(tmp_path, (('annotations', 'bbox'), [1, 2, 3, 4])) == [1, 2, 4, 6]
    keys = [(section, key) for section, record in records.items() for key in record]
    run_fuzzer(check, st.tuples(st.sampled_from(keys), VALUES), max_examples=200)


@pytest.mark.parametrize('format', ['JPEG', 'PNG', 'TIFF', 'BMP'])
def test_edited_images_decode_to_bgr_or_give_an_error(format, tmp_path):
    def check(directory, edits):
        write_files(directory, {'a': apply_edits(make_image(8, 6, format), edits)})
        image = read_image(directory / 'a')
        assert (image.dtype, image.shape[2]) == ('uint8', 3)
        return image

    assert check(tmp_path, []).shape == (6, 8, 3)
    run_fuzzer(check, EDITS, max_examples=100)
