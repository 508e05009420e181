import json
import os

import pytest
from mmdet.datasets import CocoDataset
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from typer.testing import CliRunner

from mmgeoshift import GeoShiftError
from mmgeoshift.apis import convert
from mmgeoshift.datasets.io.coco import read_coco
from mmgeoshift.datasets.io.images import load_image
from mmgeoshift_cli import app
from tests.helpers.annotation_samples import FILES, convert_sample, make_image, write_files

CAR, DONT_CARE = [10.25, 20, 30.75, 40], [60, 10, 90, 50]


@pytest.fixture
def root(tmp_path):
    return write_files(tmp_path / 'kitti', FILES['kitti'])


@pytest.fixture
def out(tmp_path):
    return tmp_path / 'ann.json'


def test_ignore_regions_are_honoured_by_read_coco_mmdet_and_pycocotools(root, out):
    convert('kitti', root, out, classes=['tram', 'car'])
    [sample] = read_coco(out, root, ['car'])
    assert (sample.boxes.tolist(), sample.ignored.tolist()) == ([CAR], [DONT_CARE])
    assert load_image(sample).shape[:2] == sample.size

    paths = dict(ann_file=str(out), data_prefix=dict(img=str(root)))
    dataset = CocoDataset(**paths, metainfo=dict(classes=('tram', 'car')))
    instances = [tuple(box.values()) for box in dataset.get_data_info(0)['instances']]
    assert instances == [(0, CAR, 1), (1, DONT_CARE, 0), (1, DONT_CARE, 1)]

    def compute_ap50(extra_bbox):
        ground_truth = COCO(out)
        results = [
            dict(image_id=1, category_id=2, bbox=bbox, score=score)
            for bbox, score in ((extra_bbox, 0.9), ([10, 20, 20, 20], 0.8))
        ]
        evaluation = COCOeval(ground_truth, ground_truth.loadRes(results), 'bbox')
        evaluation.evaluate()
        evaluation.accumulate()
        return evaluation.eval['precision'][0, :, 1, 0, -1].mean()

    assert (compute_ap50([65, 15, 5, 5]), compute_ap50([0, 0, 5, 5])) == pytest.approx((1, 0.5))


@pytest.mark.parametrize(
    ('options', 'boxes', 'ignored'),
    [
        (dict(classes=['vehicle=Car,van', 'bus=']), dict(vehicle=2, bus=0), dict(vehicle=1, bus=1)),
        (dict(classes=['car'], ignore=['Van']), dict(car=1), dict(car=2)),
    ],
)
def test_classes_are_merged_and_ignored(options, boxes, ignored, root, out):
    result = convert('kitti', root, out, **options)
    assert (result.boxes, result.ignored) == (boxes, ignored)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(classes=['cra']), "no class 'cra', only .*'Car'"),
        (dict(classes=['a=Car', 'b=Car']), 'given twice'),
        (dict(classes=['Car'], ignore=['Car']), 'given twice'),
        (dict(classes=['=Car']), 'neither NAME nor'),
        (dict(split='val'), "no labelled image is in a directory 'val'"),
    ],
)
def test_invalid_options_raise(options, message, root, out):
    with pytest.raises(GeoShiftError, match=message):
        convert('kitti', root, out, **options)


def test_split_selects_by_list_or_directory(tmp_path):
    extra_files = {
        'training/image_2/000001.png': make_image(),
        'ImageSets/val.txt': '000001\n000007\n',
    }
    result, boxes = convert_sample(
        'kitti', tmp_path / 'a', FILES['kitti'] | extra_files, split='val'
    )
    assert boxes == [[('Car', 1, 1, 8, 8, 0)]]
    assert result.skipped == {
        'images outside the split': 1,
        'listed frames with no image or no labels': 1,
    }
    result, _ = convert_sample('mot', tmp_path / 'b', FILES['mot'], split='MOT17-02-SDP')
    assert result.images == {'MOT17-02-SDP/img1': 1}


def test_overwrite_is_required_and_limited_to_json_files(root, out):
    label = root / 'training/label_2/000000.txt'
    out.symlink_to(label)
    with pytest.raises(GeoShiftError, match='already exists'):
        convert('kitti', root, out)
    with pytest.raises(GeoShiftError, match=r'must name a \.json file'):
        convert('kitti', root, label, overwrite=True)
    convert('kitti', root, out, overwrite=True)
    assert json.loads(out.read_text())['images']
    assert label.read_text() == FILES['kitti']['training/label_2/000000.txt']


def test_failed_write_keeps_existing_file(root, out, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, 'No space left on device')

    out.write_text('old')
    monkeypatch.setattr(os, 'fsync', raise_disk_full)
    with pytest.raises(GeoShiftError, match=r'ann\.json: cannot be written: No space left'):
        convert('kitti', root, out, overwrite=True)
    assert out.read_text() == 'old'
    assert sorted(out.parent.iterdir()) == [out, root]


@pytest.mark.parametrize(('mebibytes', 'message'), [(257, 'larger than'), (129, 'in total')])
def test_oversized_label_files_are_rejected_before_parsing(mebibytes, message, root, out):
    for path in root.glob('training/label_2/*'):
        os.truncate(path, mebibytes * 2**20)
    with pytest.raises(GeoShiftError, match=f'{message} .*limit of 256 MiB'):
        convert('kitti', root, out)


def test_ignore_regions_count_once_per_class_towards_limit(root, out, monkeypatch):
    monkeypatch.setattr('mmgeoshift.datasets.converters.normalization.MAX_ANNOTATIONS', 9)
    with pytest.raises(GeoShiftError, match='10 annotations exceed'):
        convert('kitti', root, out)


def test_cli_prints_counts_and_rejects_existing_output(root, out):
    argv = ['convert', 'kitti', str(root), '--out', str(out), '--classes', 'car', 'tram']
    result = CliRunner().invoke(app, [*argv, '--ignore', 'Misc', 'Truck'])
    assert result.exit_code == 0
    for line in ('1 training/image_2', '1 car (and 1 to ignore)', '1 boxes of the class Van'):
        assert line in result.output
    second_result = CliRunner().invoke(app, argv)
    assert second_result.exit_code == 1
    assert second_result.output == f'error: {out}: already exists. Pass --overwrite to replace it\n'


@pytest.mark.parametrize(
    ('options', 'expected'),
    [
        (dict(classes=['car']), dict(car=3)),
        (dict(classes=['vehicle=CAR']), dict(vehicle=3)),
        (dict(classes=['car', 'Car']), dict(car=1, Car=2)),
        (dict(classes=['car'], ignore=['Car']), dict(car=1)),
        (dict(ignore=['car']), dict(bus=0)),
    ],
)
def test_class_name_selects_every_spelling(options, expected, tmp_path):
    labels = ''.join(f'{class_id} .5 .5 .2 .2\n' for class_id in (0, 1, 1))
    files = {'a.jpg': make_image(), 'a.txt': labels, 'classes.txt': 'car\nCar\nbus'}
    assert convert_sample('yolo', tmp_path, files, **options)[0].boxes == expected


def test_image_ids_count_unlabelled_images_and_follow_symlinks(root, out):
    write_files(root, {'testing/image_2/000000.png': make_image()})
    convert('kitti', root, out)
    assert [image['id'] for image in json.loads(out.read_text())['images']] == [2]
    (root / 'training/image_2').rename(root / 'frames')
    (root / 'training/image_2').symlink_to(root / 'frames')
    convert('kitti', root, out, overwrite=True)
    assert [image['id'] for image in json.loads(out.read_text())['images']] == [1]
