"""The outputs of one ``adapt`` run with real training, and repeated calls on its directory."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from mmengine.registry import init_default_scope
from pycocotools.coco import COCO

from mmgeoshift import GeoShiftError
from mmgeoshift.apis import adapt
from mmgeoshift.datasets.io.images import read_image
from mmgeoshift.inference import load_detector
from tests.helpers.adaptation import (
    SMALL_EFFORT,
    assert_same_boxes,
    load_state_dict,
    mock_fine_tune,
)
from tests.helpers.squares import SquareDetector, write_detector, write_frames

PRIVATE_SETTINGS = """
load_from = '/home/SECRET/a.pth'
test_dataloader['dataset'].update(data_root='/mnt/SECRET')
visualizer = dict(vis_backends=[dict(type='WandbVisBackend', init_kwargs=dict(key='SECRET'))])
"""


def run_adapt(root):
    """The work directory is inside the footage."""
    options = dict(val=root / 'val.json', val_images=root / 'val', plain=True, budget=2.5)
    paths = (root / name for name in ('stock.py', 'stock.pth', 'target', 'target/w'))
    return adapt(*paths, effort=SMALL_EFFORT, **options)


@pytest.fixture(scope='module')
def run(tmp_path_factory, skip_runner_setup):
    init_default_scope('mmdet')
    root = tmp_path_factory.mktemp('SECRET')
    config, checkpoint = write_detector(root)
    config.write_text(config.read_text() + PRIVATE_SETTINGS)
    content = torch.load(checkpoint)
    content['meta']['cfg'] = config.read_text()
    torch.save(content, checkpoint)
    for name in ('target', 'val'):
        write_frames(root / name, 18, frames=4)
    (root / 'target' / 'broken.png').write_text('not an image')
    coco = json.loads((root / 'val.json').read_text())
    coco['categories'].append(dict(id=1, name='lorry'))
    coco['annotations'].append(dict(image_id=0, category_id=1, bbox=[0, 0, 9, 9]))
    (root / 'val.json').write_text(json.dumps(coco))
    return SimpleNamespace(root=root, work_dir=root / 'target' / 'w', summary=run_adapt(root))


@pytest.fixture
def copied_root(run, tmp_path):
    return shutil.copytree(run.root, tmp_path / 'copy')


def test_student_loads_into_unchanged_config(run):
    model = init_detector(
        str(run.root / 'stock.py'), str(run.work_dir / 'student.pth'), 'red', 'cpu'
    )
    base, student = map(load_state_dict, (run.root / 'stock.pth', run.work_dir / 'student.pth'))
    assert type(model) is SquareDetector
    assert model.dataset_meta['classes'] == ('red', 'green')
    torch.testing.assert_close(dict(model.state_dict()), dict(student), rtol=0, atol=0)
    assert 0 < (student['backbone.weight'] - base['backbone.weight']).abs().max() < 1e-2
    assert run.summary['trained']
    assert run.summary['pixels']['student'] == 1


@pytest.mark.parametrize('name', ['adapted', 'plain'])
def test_written_config_detects_small_objects_with_student_weights(name, run):
    config, checkpoint = (run.work_dir / f'{name}.{suffix}' for suffix in ('py', 'pth'))
    model = init_detector(str(config), str(checkpoint), 'red', 'cpu')
    scores = inference_detector(model, str(run.root / 'val' / '0.png')).pred_instances.scores
    assert (scores > 0.25).sum() == 4
    assert run.summary['val_ap50']['stock'] < 90 < run.summary['val_ap50'][name]
    assert run.summary['val_ap']['stock'] < run.summary['val_ap'][name]
    student = load_state_dict(run.work_dir / 'student.pth')
    assert torch.equal(model.backbone.weight, student['backbone.weight'])
    assert name == 'adapted' or 'mmgeoshift' not in config.read_text()


@pytest.mark.parametrize('name', ['adapted', 'plain'])
def test_budget_limits_backbone_pixels(name, run):
    detector = load_detector(run.work_dir / f'{name}.py', run.work_dir / f'{name}.pth')
    detector.detect(read_image(run.root / 'val' / '0.png'))
    pixel_ratio = sum(n * h * w for n, _, h, w in detector.model.input_shapes) / (256 * 320)
    assert 1 < pixel_ratio <= 2.5
    assert pixel_ratio == pytest.approx(run.summary['pixels'][name], abs=0.01)


def test_unmatched_val_category_is_in_notices_and_report(run):
    assert any('--val' in text and "'lorry' (1)" in text for text in run.summary['notices'])
    assert 'lorry' in (run.work_dir / 'report.html').read_text()


def test_outputs_hold_no_tokens_or_private_paths(run):
    paths = [path for path in run.work_dir.rglob('*') if path.is_file()]
    assert {'student.pth', 'adapted.py', 'report.html', 'run.json'} <= {p.name for p in paths}
    assert [path.name for path in paths if b'SECRET' in path.read_bytes()] == []
    assert list(run.summary['skipped']) == ['broken.png']
    assert not (run.work_dir / 'unfinished').exists()


def test_review_set_is_coco_with_boxes_in_frame_pixels(run):
    review, truth = COCO(run.work_dir / 'review' / 'annotations.json'), run.root / 'target.json'
    annotations = json.loads(truth.read_text())['annotations']
    assert [category['name'] for category in review.cats.values()] == ['red', 'green']
    assert len(review.imgs) == 4
    for index, (image_id, image) in enumerate(review.imgs.items()):
        pixels = read_image(run.work_dir / 'review' / 'images' / image['file_name'])
        assert (pixels == read_image(run.root / 'target' / f'{index}.png')).all()
        expected = [item['bbox'] for item in annotations if item['image_id'] == index]
        assert_same_boxes([item['bbox'] for item in review.imgToAnns[image_id]], expected, 2.5)


def test_review_set_is_accepted_as_labels(run, tmp_path, monkeypatch):
    datasets, review = mock_fine_tune(monkeypatch), run.work_dir / 'review'
    options = dict(labels=review / 'annotations.json', labels_images=review / 'images')
    paths = (run.root / name for name in ('stock.py', 'stock.pth', 'target'))
    summary = adapt(*paths, tmp_path / 'w', effort=SMALL_EFFORT, **options)
    # The footage contains the first run's review images, which are not read as frames.
    assert summary['weights'] == 'trained on 4 model-labelled frames and 4 labelled frames'
    assert summary['evidence']['zoom'] > 1
    for crops in datasets:
        assert str(review / 'images' / '01.png') in [s.samples[0].path for s in crops.sources]
    assert len(datasets[0][0]['data_samples'].gt_instances)


def test_finished_run_returns_stored_summary(run, monkeypatch):
    datasets = mock_fine_tune(monkeypatch)
    stored = json.loads((run.work_dir / 'summary.json').read_text())
    assert run_adapt(run.root) == run.summary == stored
    assert not datasets


@pytest.mark.parametrize(('name', 'option'), [('target', '--target'), ('val', '--val-images')])
def test_changed_content_of_same_size_is_rejected(name, option, copied_root):
    path = copied_root / name / '0.png'
    path.write_bytes(path.read_bytes()[:-1] + b'\0')  # The checksum of the empty IEND chunk.
    with pytest.raises(GeoShiftError, match=f'another run, whose {option} content differs'):
        run_adapt(copied_root)


def test_deleted_checkpoint_is_rewritten_and_corrected_review_is_kept(run, copied_root):
    work_dir = copied_root / 'target' / 'w'
    (work_dir / 'adapted.pth').unlink()
    (work_dir / 'review' / 'annotations.json').write_text('corrected')
    assert run_adapt(copied_root)['verdict'] == run.summary['verdict']
    actual, expected = (load_state_dict(path / 'adapted.pth') for path in (work_dir, run.work_dir))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert (work_dir / 'review' / 'annotations.json').read_text() == 'corrected'
