import json

import pytest

from mmgeoshift import GeoShiftError
from mmgeoshift.datasets.io.coco import build_coco_annotations, build_coco_dataset, read_coco
from mmgeoshift.structures import AnnotatedImage
from mmgeoshift.utils.class_names import match_classes, select_labels


def make_coco(**overrides):
    annotations = [dict(image_id=5, category_id=9, bbox=[1, 2, 3, 4]) | overrides]
    annotations += [dict(image_id=5, category_id=9, bbox=[0, 0, 9, 9], iscrowd=1)]
    annotations += [dict(image_id=5, category_id=2, bbox=[0, 0, 5, 5])]
    return dict(
        images=[dict(id=5, file_name='sub\\é.jpg', width=20, height=10)],
        categories=[dict(id=9, name='Car'), dict(id=2, name='tree')],
        annotations=annotations,
    )


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16'])
def test_classes_match_by_name_in_any_encoding(encoding, tmp_path):
    text = json.dumps(make_coco(), indent=1, ensure_ascii=False)
    (tmp_path / 'a.json').write_text(text, encoding=encoding, newline='\r\n')
    (sample,) = read_coco(tmp_path / 'a.json', tmp_path, ['person', 'car'])
    assert (sample.path, sample.size) == (str(tmp_path / 'sub' / 'é.jpg'), (10, 20))
    assert (sample.boxes.tolist(), sample.labels.tolist()) == ([[1, 2, 4, 6]], [1])
    assert sample.ignored.tolist() == [[0, 0, 9, 9]]


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ('{"images": [', 'line 1'),
        ('{}', "lacks the key 'categories'"),
        (json.dumps(make_coco(bbox=[1, 2, 3])), r'annotations\[0\].bbox'),
        (json.dumps(make_coco(bbox=[1, 2, 3, float('nan')])), r'annotations\[0\].bbox'),
        (json.dumps(make_coco(bbox=[1, 2, 3, 1e300])), r'annotations\[0\].bbox'),
        (json.dumps(make_coco(image_id=6)), 'unlisted image_id 6'),
        (json.dumps(make_coco(category_id=2)), "no box is of the detector's classes"),
    ],
)
def test_malformed_file_error_names_file_and_cause(text, message, tmp_path):
    (tmp_path / 'a.json').write_text(text)
    with pytest.raises(GeoShiftError, match=rf'a\.json: .*{message}'):
        read_coco(tmp_path / 'a.json', tmp_path, ['car'])


def test_match_classes_normalizes_unicode():
    assert match_classes(['Ve\u0301lo', 'velo'], ['car', 'v\xe9lo']) == [1, None]


def test_lossless_rows_keep_order_and_decimal_values():
    rows = [[0.1, 0, 0.3, 1.1, 1, 1], [5, 5, 7, 8, 0, 0], [1, 1, 2, 2, 0, 1]]
    sample = AnnotatedImage.from_rows('a.jpg', (10, 20), rows, lossless=True)
    coco = build_coco_dataset([sample], ['car', 'van'], image_ids=[1], decimals=2)
    assert coco['images'] == [dict(id=1, file_name='a.jpg', width=20, height=10)]
    assert coco['categories'] == [dict(id=1, name='car'), dict(id=2, name='van')]
    assert coco['annotations'] == [
        dict(id=1, image_id=1, category_id=2, bbox=[0.1, 0, 0.2, 1.1], area=0.22, iscrowd=1),
        dict(id=2, image_id=1, category_id=1, bbox=[5, 5, 2, 3], area=6, iscrowd=0),
        dict(id=3, image_id=1, category_id=1, bbox=[1, 1, 1, 1], area=1, iscrowd=1),
    ]


def test_annotations_hashed_by_ptl_keep_their_serialization():
    sample = AnnotatedImage.from_rows('', (9, 9), [[0, 0, 9, 9, 1, 1], [1, 2, 4, 6, 0, 0]])
    assert json.dumps(build_coco_annotations(sample, 0)) == (
        '[{"image_id": 0, "category_id": 1, "bbox": [1.0, 2.0, 3.0, 4.0], "iscrowd": 0}, '
        '{"image_id": 0, "category_id": 2, "bbox": [0.0, 0.0, 9.0, 9.0], "iscrowd": 1}]'
    )


def test_case_variants_merge_and_unmatched_categories_are_counted(tmp_path):
    coco, unmatched = make_coco(), {}
    coco['categories'] += [dict(id=3, name='car'), dict(id=4, name='no boxes')]
    coco['annotations'] += [dict(image_id=5, category_id=3, bbox=[2, 2, 3, 3])]
    (tmp_path / 'a.json').write_text(json.dumps(coco))
    (sample,) = read_coco(tmp_path / 'a.json', tmp_path, ['person', 'car'], unmatched)
    assert (sample.labels.tolist(), unmatched) == ([1, 1], dict(tree=1))


def test_select_labels_takes_every_spelling():
    assert select_labels(['car'], ['Car', 'bus', 'car']) == [0, 2]
    with pytest.raises(GeoShiftError, match="no class 'van'"):
        select_labels(['car', 'van'], ['car'])
