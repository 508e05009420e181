import os

import pytest

from mmgeoshift import GeoShiftError
from tests.helpers.annotation_samples import (
    EXPECTED,
    FILES,
    KITTI_3D,
    OPTIONS,
    convert_sample,
    make_bndbox,
    make_image,
)

SKIPPED = dict(
    cityscapes={'images with no labels': 1, 'caravans and trailers': 1},
    kitti={'labelled frames with no image': 1},
    mot={
        'labelled frames with no image': 1,
        'repeated copies of a video': 1,
        'vehicles and occluders': 1,
    },
    voc={'images with no labels': 1},
    yolo={'images with no labels': 1},
    visdrone={'boxes with no area inside the image': 1},
    okutama={
        'further label files of a video': 1,
        'boxes marked as lost': 1,
        'images with no labels': 1,
    },
    icg={'objects marked as deleted': 1},
)


@pytest.mark.parametrize('format', FILES)
def test_boxes_and_skipped_counts_match_expected(format, tmp_path):
    summary, boxes = convert_sample(format, tmp_path, FILES[format], **OPTIONS.get(format, {}))
    assert boxes == EXPECTED[format]
    assert summary.skipped == SKIPPED[format]


@pytest.mark.parametrize('format', FILES)
def test_bom_crlf_case_and_hidden_files_do_not_change_boxes(format, tmp_path):
    files = {}
    for name, content in FILES[format].items():
        stem, suffix = os.path.splitext(name)
        if isinstance(content, str):
            end = ', \r\n\r\n' if suffix == '.txt' else '\r\n\r\n'
            content = '\ufeff\r\n' + content.replace('\n', end)
        files[stem + suffix.upper()] = content
        files[os.path.join(os.path.dirname(name), '._' + os.path.basename(name))] = b'\0\xff'
    assert convert_sample(format, tmp_path, files, **OPTIONS.get(format, {}))[1] == EXPECTED[format]


KITTI, MOT, YOLO = 'training/label_2/000000.txt', 'TUD/gt/gt.txt', 'labels/train/a.txt'
VISDRONE, VOC = 'annotations/a.txt', 'Annotations/a.xml'
OKUTAMA = 'Labels/MultiActionLabels/3840x2160/1.2.3.txt'
ICG = 'training_set/gt/bounding_box/label_me_xml/000.xml'
MASK = 'gtFine/val/ulm/ulm_000001_000019_gtFine_instanceIds.png'


def make_annotation(content):
    return f'<annotation>\n<object><name>a</name>\n{content}</object></annotation>'


@pytest.mark.parametrize(
    ('format', 'name', 'content', 'message'),
    [
        ('kitti', KITTI, '\n\nCar 0 0 0 1 2 3 4', ':3: expected 15 values .* found 8'),
        ('kitti', KITTI, f'Car 0 0 0 9 2 3 4 {KITTI_3D}', ':1: the box has a negative size'),
        ('kitti', KITTI, f'Fire truck 0 0 0 1 2 3 4 {KITTI_3D}', ":1: truncated .* not 'truck'"),
        ('kitti', KITTI, b'\nCaf\xe9', ':2: not UTF-8'),
        ('kitti', 'training/image_2/000000.png', b'', ': damaged, or not an image'),
        ('kitti', 'training/image_2/000000.jpg', make_image(), ' and .* the same frame'),
        ('mot', MOT, '1,1,nan,1,1,1,1,1,1', ":1: left must be a number, not 'nan'"),
        ('mot', MOT, '0,1,1,1,1,1,1,1,1', ':1: frame must be an integer from 1'),
        ('mot', MOT, '1,1,1,1,1,1,1,1,1,1\n1,1,1,1,1,1,1,1,1', ':2: found 9 values'),
        ('mot', 'TUD/gt/labels.txt', '\n', ': names no class'),
        ('yolo', YOLO, '0 48 27 10 10', ':1: x, y, width and height must be normalized'),
        ('yolo', YOLO, '2 .5 .5 .1 .1', ':1: class 2 is not among the 2'),
        ('yolo', YOLO, '0 .1 .1 .2 .1 .9', ':1: expected 5 values .* polygon'),
        ('yolo', YOLO, '0 10 10 20 10 20 20', ':1: polygon coordinates must be normalized'),
        ('yolo', 'data.yaml', 'nc: 1\nnames: a: b', ':2: bad YAML'),
        ('yolo', 'data.yaml', 'names: [[a]]', ': names must be a list of names'),
        ('yolo', 'classes.txt', 'bus', ' name the classes differently'),
        ('visdrone', VISDRONE, '1,2,3,4,1,12,0,0', ':1: category .* from 0 to 11, not 12'),
        ('okutama', OKUTAMA, '0 1 1 2 2 0 0 0 0 0 "Person"', ':1: the tenth value'),
        ('voc', VOC, make_annotation(make_bndbox('1,5', 1, 2, 2)), ":3: <xmin> .* not '1,5'"),
        ('voc', VOC, make_annotation(''), ':2: <object> must have one <bndbox>, but has 0'),
        ('voc', VOC, '\n<annotation>\n<object></annotation>', ':3: bad XML: mismatched tag'),
        ('voc', VOC, '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', ':1: .*DOCTYPE'),
        ('voc', VOC, '<?xml version="1.0" encoding="nope"?><a/>', ':1: unsupported XML'),
        ('voc', VOC, '<annotations/>', ':1: expected <annotation>'),
        ('voc', 'JPEGImages/a.jpg', make_image(54, 96), ': the image is 54 x 96, but'),
        ('icg', ICG, make_annotation('<polygon/>'), ':3: <polygon> has no <pt>'),
        ('cityscapes', MASK, make_image(format='PNG'), ': an instance mask has one 16-bit'),
        ('cityscapes', MASK, FILES['cityscapes'][MASK][:80], ': damaged'),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else 'bytes',
)
def test_malformed_file_is_reported_and_nothing_is_written(
    format, name, content, message, tmp_path
):
    with pytest.raises(GeoShiftError, match=name + message):
        convert_sample(format, tmp_path, FILES[format] | {name: content})
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize('format', FILES)
def test_wrong_directory_layout_is_rejected(format, tmp_path):
    with pytest.raises(GeoShiftError, match=r'holds no|no image has a \.txt'):
        convert_sample(format, tmp_path, {'a.jpg': make_image()})


@pytest.mark.parametrize(
    ('images', 'labels'), [('valid/images', 'valid/labels'), ('obj', 'obj'), ('Images', 'Labels')]
)
@pytest.mark.parametrize(
    ('names', 'expected'), [({}, ['2', '10']), ({'obj.names': '\n'.join('abcdefghijk')}, 'ck')]
)
def test_yolo_layouts_and_class_names(images, labels, names, expected, tmp_path):
    files = {f'{images}/a.jpg': make_image(), f'{labels}/a.txt': '10 .5 .5 1 1\n2 .5 .5 1 1'}
    summary, _ = convert_sample('yolo', tmp_path, files | names)
    assert [name for name, count in summary.boxes.items() if count] == list(expected)


@pytest.mark.parametrize(
    ('line', 'extra_files'),
    [
        ('0 .1 .2 .5 .2 .3 .6', {}),
        ('0 .3 .2 .5 .4 .3 .6 .1 .4', {}),
        ('0 .3 .4 .4 .4 .9 .9 .8 .8', {'data.yaml': 'kpt_shape: [2, 2]'}),
    ],
    ids=['polygon', 'oriented_box', 'keypoints'],
)
def test_yolo_line_becomes_enclosing_box(line, extra_files, tmp_path):
    image = make_image(100, 50)
    files = {'images/a.jpg': image, 'images/b.jpg': image, 'labels/a.txt': line}
    summary, boxes = convert_sample('yolo', tmp_path, files | extra_files)
    assert boxes == [[('0', 10, 10, 40, 20, 0)], []]
    assert summary.adjusted['images with no label file, kept as empty'] == 1


@pytest.mark.parametrize('suffix', ['', ',-1'])
def test_mot_classes_come_from_labels_txt(suffix, tmp_path):
    rows = ['1,1,11,11,4,4,1,1,1', '1,2,21,21,4,4,1,2,1', '1,3,31,31,4,4,0,2,1']
    files = {
        'img1/000001.jpg': make_image(),
        'gt/gt.txt': '\n'.join(row + suffix for row in rows),
        'gt/labels.txt': '\ufeffcar\r\nroad user\r\n\r\n',
    }
    assert convert_sample('mot', tmp_path / 'a', files)[1] == [
        [('car', 10, 10, 4, 4, 0), ('road user', 20, 20, 4, 4, 0), ('road user', 30, 30, 4, 4, 1)]
    ]
    files['gt/gt.txt'] = f'1,1,1,1,1,1,1,3,1{suffix}'
    with pytest.raises(GeoShiftError, match=':1: class must be an integer from 1 to 2, not 3'):
        convert_sample('mot', tmp_path / 'b', files)


@pytest.mark.parametrize(('first_image', 'first_frame'), [(0, 1), (0, 0), (1, 1), (301, 301)])
@pytest.mark.parametrize('prefix', ['', 'cam2_frame_'])
def test_mot_boxes_stay_on_their_frames(first_image, first_frame, prefix, tmp_path):
    files = {f'img1/{prefix}{first_image + index:06}.jpg': make_image() for index in range(3)}
    files['gt/gt.txt'] = ''.join(
        f'{first_frame + i},1,{11 + 30 * i},1,9,9,1,1,1\n' for i in range(3)
    )
    _, boxes = convert_sample('mot', tmp_path, files)
    assert [[box[1] for box in frame] for frame in boxes] == [[10], [40], [70]]
