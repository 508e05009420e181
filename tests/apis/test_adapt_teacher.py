"""``adapt --teacher``. The download is mocked."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

from mmgeoshift import GeoShiftError
from mmgeoshift.adaptation.external_teacher import load_teacher, suggest_teacher
from mmgeoshift.apis import adapt
from mmgeoshift.inference import load_detector
from tests.helpers.adaptation import (
    SMALL_EFFORT,
    assert_same_boxes,
    draw_boxes,
    mock_fine_tune,
    write_images,
)
from tests.helpers.squares import write_detector, write_frames

pytestmark = pytest.mark.usefixtures('skip_runner_setup')


@pytest.fixture(autouse=True)
def download(monkeypatch):
    monkeypatch.setattr(
        'huggingface_hub.hf_hub_download', mock := Mock(side_effect=OSError('down'))
    )
    return mock


@pytest.fixture
def teacher_files(tmp_path):
    (tmp_path / 'teacher').mkdir()
    return write_detector(tmp_path / 'teacher', ('Red', 'lime'))


@pytest.mark.parametrize(
    ('mapping', 'labels', 'expected'),
    [
        (None, [0, 1], {0: 0}),
        (['green=lime'], [0, 1], {0: 0, 1: 1}),
        (['GREEN=red,Lime'], [0, 1], {0: 1, 1: 1}),
        (['red=lime'], [0, 1], {1: 0}),
        (['green=lime'], [1], {1: 1}),
    ],
)
def test_classes_match_by_name_or_by_mapping(mapping, labels, expected, teacher_files, tmp_path):
    base = load_detector(*write_detector(tmp_path))
    assert load_teacher(*teacher_files, mapping, base, labels, draw_boxes()).label_map == expected


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(teacher=None), 'need --teacher'),
        (dict(teacher=None, teacher_checkpoint=None, teacher_classes=['a=b']), 'need --teacher'),
        (dict(teacher_checkpoint=None), 'a config with --teacher-checkpoint'),
        (dict(teacher='coco'), 'either coco'),
        (dict(teacher='nowhere.py'), 'nowhere.py: '),
        (dict(teacher_classes=['red']), "'red' must be CLASS=TEACHER_CLASS"),
        (dict(teacher_classes=['blue=lime']), "'blue=lime' must be"),
        (dict(teacher_classes=['red=ruby']), "'ruby' must be .*'lime'"),
        (dict(teacher_classes=['red=lime', 'green=lime']), "'lime' must be given once"),
        (dict(classes=['green']), r"none of its classes is one of \['green'\]"),
        (dict(teacher='coco', teacher_checkpoint=None), 'none of its classes'),
    ],
)
def test_bad_teacher_is_rejected_before_download(
    options, message, teacher_files, download, tmp_path
):
    defaults = dict(teacher=teacher_files[0], teacher_checkpoint=teacher_files[1])
    target = write_frames(tmp_path / 'target', 40, frames=1)
    with pytest.raises(GeoShiftError, match=message):
        adapt(*write_detector(tmp_path), target, tmp_path / 'w', **defaults | options)
    assert not (tmp_path / 'w').exists()
    download.assert_not_called()


@pytest.mark.parametrize(
    ('image', 'message', 'download_count'),
    [
        (draw_boxes(), 'detr-resnet-50: cannot download', 1),
        (np.zeros((9, 9), np.uint16), '8-bit', 0),
    ],
)
def test_coco_teacher_downloads_only_for_usable_frames(
    image, message, download_count, download, tmp_path
):
    base = load_detector(*write_detector(tmp_path, ('car', 'green')))
    with pytest.raises(GeoShiftError, match=message):
        load_teacher('coco', None, None, base, [0, 1], image)
    assert download.call_count == download_count


def test_coco_teacher_is_suggested_only_for_its_classes(download):
    [notice] = suggest_teacher(['red', 'Person'])
    assert 'knows Person,' in notice
    assert suggest_teacher(['red']) == []
    download.assert_not_called()


def test_teacher_labels_objects_that_detector_misses(teacher_files, tmp_path, monkeypatch):
    base_files, datasets = write_detector(tmp_path), mock_fine_tune(monkeypatch)
    for path, aspect_penalty in ((base_files[1], 20), (teacher_files[1], 0)):
        content = torch.load(path)
        content['state_dict']['aspect_penalty'].fill_(aspect_penalty)
        torch.save(content, path)
    # The rectangles are also too small for the teacher at the base size.
    boxes = [[[x, y, x + 24, y + 12] for y in (10, 100, 200)] for x in (0, 60, 120, 180)]
    write_images(tmp_path / 'target', map(draw_boxes, boxes))
    options = dict(teacher=teacher_files[0], teacher_checkpoint=teacher_files[1])
    summary = adapt(
        *base_files, tmp_path / 'target', tmp_path / 'w', effort=SMALL_EFFORT, **options
    )
    assert summary['trained']
    assert summary['teacher_weight'] > 0.9
    for sample, expected in zip(datasets[-1].sources[0].samples, boxes, strict=True):
        assert_same_boxes(sample.boxes[sample.scores > 0.7], expected)


def test_teacher_of_wrong_objects_does_not_replace_own_labels(
    teacher_files, download, tmp_path, monkeypatch
):
    datasets, target = mock_fine_tune(monkeypatch), write_frames(tmp_path / 'target', 40, frames=4)
    options = dict(teacher=teacher_files[0], teacher_checkpoint=teacher_files[1])
    options |= dict(teacher_classes=['red=lime', 'green=Red'], effort=SMALL_EFFORT)
    assert adapt(*write_detector(tmp_path), target, tmp_path / 'w', **options)['trained']
    for sample in datasets[-1].sources[0].samples:
        is_confident = sample.scores > 0.6
        # The green squares are in the lower half.
        assert (
            sample.labels[is_confident].tolist() == (sample.boxes[is_confident, 1] > 256).tolist()
        )
        assert is_confident.sum() == 4
    download.assert_not_called()
