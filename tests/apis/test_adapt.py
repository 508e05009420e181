"""The decisions of ``adapt``, on a detector with analytic scores and with the training mocked."""

import json
import math

import pytest
import torch

from mmgeoshift.apis import Effort, adapt
from mmgeoshift.datasets.io.images import read_image
from mmgeoshift.inference import load_detector
from tests.helpers.adaptation import (
    SMALL_EFFORT,
    assert_same_boxes,
    load_state_dict,
    mock_fine_tune,
)
from tests.helpers.squares import write_detector, write_frames

pytestmark = pytest.mark.usefixtures('skip_runner_setup')


@pytest.fixture
def base_files(tmp_path):
    return write_detector(tmp_path)


@pytest.fixture(autouse=True)
def datasets(monkeypatch):
    return mock_fine_tune(monkeypatch)


@pytest.fixture
def run_adapt(base_files, tmp_path):
    def run_adapt(*sizes, frame_count=4, **options):
        target = write_frames(tmp_path / 'target', *sizes, frames=frame_count)
        defaults = dict(val=tmp_path / 'target.json', val_images=target, effort=SMALL_EFFORT)
        return adapt(*base_files, target, tmp_path / 'w', **defaults | options)

    return run_adapt


def load_output(tmp_path, name='adapted'):
    return load_detector(tmp_path / 'w' / f'{name}.py', tmp_path / 'w' / f'{name}.pth')


def assert_weights_unchanged(summary, tmp_path):
    assert not summary['trained']
    assert 'unchanged' in summary['verdict']
    for name in ('student', 'adapted'):
        actual, expected = (load_state_dict(tmp_path / f'{n}.pth') for n in (f'w/{name}', 'stock'))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_max_iters_0_only_rescales_large_objects(run_adapt, datasets, tmp_path):
    summary = run_adapt(100, max_iters=0)
    assert summary['val_ap50']['stock'] < 40
    assert summary['val_ap50']['adapted'] == 100
    assert summary['pixels']['adapted'] < 1
    assert not datasets
    assert_weights_unchanged(summary, tmp_path)
    assert 'too large' not in summary['verdict']


def test_footage_without_shift_keeps_base_test_size(run_adapt, tmp_path):
    summary = run_adapt(40)
    assert summary['val_ap50'] == dict(stock=100, student=100, adapted=100)
    assert summary['pixels'] == dict(stock=1, student=1, adapted=1)
    assert load_output(tmp_path).pipeline.get_resized_size((512, 640)) == (256, 320)


def test_footage_without_objects_is_not_trained_on(run_adapt, datasets, tmp_path):
    summary = run_adapt(3)
    assert 'too few objects' in summary['verdict']
    assert not datasets
    assert not summary['adapted']
    assert_weights_unchanged(summary, tmp_path)


def test_collapsed_student_is_replaced_by_base_weights(run_adapt, tmp_path, monkeypatch):
    mock_fine_tune(monkeypatch, aspect_penalty=math.nan)  # It then detects nothing.
    summary = run_adapt(28)
    assert summary['evidence']['agreement'] == dict(stock=1, student=0)
    assert summary['val_ap50']['student'] == summary['val_ap50']['adapted'] == 100
    assert_weights_unchanged(summary, tmp_path)
    # The collapsed network's empty pseudo-labels must not replace the base detector's.
    review = json.loads((tmp_path / 'w' / 'review' / 'annotations.json').read_text())
    assert len(review['annotations']) == 16


def test_source_is_mixed_in_at_target_object_size(run_adapt, datasets, tmp_path):
    source = write_frames(tmp_path / 'source', 40, frames=3)
    summary = run_adapt(16, source=tmp_path / 'source.json', source_images=source)
    assert summary['evidence']['zoom'] == pytest.approx(2.5, rel=0.19)
    assert summary['val_ap50']['adapted'] == 100
    assert summary['weights'] == 'trained on 4 model-labelled frames and 3 source images'
    first_zooms = datasets[0].sources[0].zooms
    assert (min(first_zooms), max(first_zooms)) == pytest.approx((16 / 40, 1), rel=0.1)
    [mixed] = {s for s in datasets[-1].sources if s.samples[0].path == str(source / '0.png')}
    assert max(mixed.zooms, key=list(mixed.zooms).count) == pytest.approx(16 / 40, rel=0.1)
    # --val has the same frames as the footage, but is never trained on.
    paths = {sample.path for crops in datasets for s in crops.sources for sample in s.samples}
    assert not any(path.startswith(str(tmp_path / 'target')) for path in paths)


@pytest.mark.parametrize('red_size', [16, 100])
def test_classes_preserves_other_classes(red_size, run_adapt, base_files, datasets, tmp_path):
    summary = run_adapt(
        red_size, 40, frame_count=6, effort=Effort(6, 2, 3), classes=['RED'], plain=True
    )
    assert summary['classes'] == ['red']
    assert summary['trained']
    # Every resize would lose the green squares, and the summary must show that plain.py has none.
    assert summary['plain_zoom'] == summary['pixels']['plain'] == 1
    assert summary['val_ap50']['plain'] == summary['val_ap50']['student'] < 40
    assert load_output(tmp_path, 'plain').pipeline.get_resized_size((512, 640)) == (256, 320)

    image = read_image(tmp_path / 'target' / '0.png')
    before, after = (d.detect(image) for d in (load_detector(*base_files), load_output(tmp_path)))
    expected, sample = before.bboxes[before.labels == 1], datasets[-1].sources[0].samples[0]
    assert len(expected) == 2
    assert sorted(sample.labels.tolist()) == [0, 0, 1, 1]
    assert_same_boxes(sample.boxes[sample.labels == 1], expected, 2.5)
    assert_same_boxes(after.bboxes[(after.labels == 1) & (after.scores > 0.8)], expected, 2.5)
    assert summary['val_ap50']['adapted'] == 100


def test_classes_selects_every_letter_case_and_suggests_coco_teacher(run_adapt, tmp_path):
    write_detector(tmp_path, ('car', 'Car'))
    summary = run_adapt(40, classes=['car'], max_iters=0, val=None, val_images=None)
    assert summary['classes'] == ['car', 'Car']
    assert any('--teacher coco' in notice for notice in summary['notices'])


@pytest.mark.parametrize(('budget', 'expected'), [(8, 'stock'), (1, 'student')])
def test_stock_weights_are_deployed_only_at_their_zoom(budget, expected, run_adapt):
    summary = run_adapt(16, budget=budget)
    assert summary['trained']
    assert summary['adapted_weights'] == expected


def test_base_detector_labels_what_training_on_labels_forgot(run_adapt, tmp_path, monkeypatch):
    datasets = mock_fine_tune(monkeypatch, aspect_penalty=math.nan)  # It then detects nothing.
    labelled = write_frames(tmp_path / 'labelled', 40, frames=2)
    summary = run_adapt(40, labels=tmp_path / 'labelled.json', labels_images=labelled)
    assert [len(sample.boxes) for sample in datasets[-1].sources[0].samples] == [4] * 4
    assert summary['teacher_weight'] is None
