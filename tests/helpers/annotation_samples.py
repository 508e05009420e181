"""A minimal dataset in each annotation format, with independently computed expected boxes."""

import io
import json

import numpy as np
from PIL import Image

from mmgeoshift.apis import convert


def encode_image(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def make_image(width=96, height=54, format='JPEG', **options):
    return encode_image(Image.new('RGB', (width, height)), format, **options)


def make_instance_mask():
    ids = np.full((54, 96), 7, np.uint16)
    ids[10:30, 20:50] = 26000
    ids[5:40, 45:55] = 24003  # Occludes the car's right end.
    ids[0:4, 0:6] = ids[50:54, 90:96] = 26
    ids[45:50, 10:20] = 29000
    return encode_image(Image.fromarray(ids), 'PNG')


def make_bndbox(x1, y1, x2, y2):
    return f'<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox>'


def make_polygon(*points):
    return f'<polygon>{"".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in points)}</polygon>'


KITTI_3D = '1.5 1.6 3.9 -2 1.7 30 1.57'
FILES = dict(
    cityscapes={
        'gtFine/val/ulm/ulm_000001_000019_gtFine_instanceIds.png': make_instance_mask(),
        'gtFine/test/bonn/bonn_000001_000019_gtFine_instanceIds.png': make_instance_mask(),
        'leftImg8bit/val/ulm/ulm_000001_000019_leftImg8bit.png': make_image(),
        'leftImg8bit/test/bonn/bonn_000001_000019_leftImg8bit.png': make_image(),
    },
    kitti={
        'training/image_2/000000.png': make_image(),
        'training/label_2/000000.txt': f'Car 0.00 0 1.8 10.25 20.00 30.75 40.00 {KITTI_3D}\n'
        f'Van 0.00 0 1.8 40 5 50 15 {KITTI_3D}\n'
        'DontCare -1 -1 -10 60 10 90 50 -1 -1 -1 -1000 -1000 -1000 -10\n',
        'training/label_2/000001.txt': f'Car 0 0 0 1 1 9 9 {KITTI_3D}\n',
    },
    mot={
        'TUD/img1/000001.jpg': make_image(),
        'TUD/img1/000002.jpg': make_image(),
        'TUD/gt/gt.txt': '1,1,11,21,5,10,1,7,3.5,0\n1,2,-4,1,10,10,0,-1,-1,-1\n'
        '9,1,11,21,5,10,1,-1,-1,-1\n',
        **{f'MOT17-02-{name}/img1/000001.jpg': make_image() for name in ('DPM', 'SDP')},
        **{
            f'MOT17-02-{name}/gt/gt.txt': '1,1,2,3,4,5,1,1,0.5\n1,2,21,21,4,4,0,7,1\n'
            '1,3,31,31,4,4,0,6,1\n'
            for name in ('DPM', 'SDP')
        },
        'MOT20-01/img1/000001.jpg': make_image(),
        'MOT20-01/gt/gt.txt': '1,3,31,31,4,4,0,6,1\n',
    },
    voc={
        'JPEGImages/a.jpg': make_image(),
        'JPEGImages/b.jpg': make_image(),
        'Annotations/a.xml': '<?xml version="1.0"?>\n<annotation><filename>old.jpg</filename>\n'
        '<size><width>96</width><height>54</height></size>\n'
        f'<object><name>person</name><part><name>head</name>{make_bndbox(2, 2, 3, 3)}</part>\n'
        f'{make_bndbox(1, 1, 96, 54)}</object>\n'
        f'<object><name>café</name><difficult>1</difficult>{make_bndbox(11, 21, 20, 25)}</object>\n'
        '</annotation>\n',
    },
    yolo={
        'data.yaml': 'names:\n  0: car\n  1: no\n',
        'images/train/a.png': make_image(),
        'images/train/empty.png': make_image(),
        'images/test/c.png': make_image(),
        'labels/train/a.txt': '1 0.5 0.5 0.25 0.5\n',
    },
    visdrone={
        'images/a.jpg': make_image(),
        'annotations/a.txt': '1,2,3,4,1,4,0,0\n10,10,20,20,0,0,0,0\n40,2,3,4,0,4,0,0\n'
        '5,5,0,9,1,4,0,0\n',
    },
    okutama={
        **{f'Drone1/Noon/Frames/1.2.3/{n}.jpg': make_image() for n in range(3)},
        **{
            f'Labels/{kind}ActionLabels/3840x2160/1.2.3.txt': '0 400 800 600 1200 0 0 1 1 '
            '"Person" "Hand Shaking" "Standing"\n0 400 800 600 1200 1 1 0 1 "Person"\n'
            for kind in ('Multi', 'Single')
        },
    },
    icg={
        'training_set/images/000.jpg': make_image(60, 40),
        'training_set/gt/bounding_box/label_me_xml/000.xml': '<annotation>\n'
        '<object><name>person</name><deleted>0</deleted>\n'
        f'{make_polygon((900, 700), (200, 700), (200, 100), (900, 100))}</object>\n'
        f'<object><name>person</name><deleted>1</deleted>'
        f'{make_polygon((1, 1), (99, 99))}</object>\n'
        '</annotation>\n',
    },
)
OPTIONS = dict(kitti=dict(classes=['Car', 'Van']), visdrone=dict(classes=['car']))
# For each image: the class, x, y, width, height and iscrowd of its boxes.
EXPECTED = dict(
    cityscapes=[
        [
            ('car', 0, 0, 6, 4, 1),
            ('car', 90, 50, 6, 4, 1),
            ('person', 45, 5, 10, 35, 0),
            ('car', 20, 10, 25, 20, 0),
        ]
    ],
    kitti=[
        [
            ('Car', 10.25, 20, 20.5, 20, 0),
            ('Van', 40, 5, 10, 10, 0),
            ('Car', 60, 10, 30, 40, 1),
            ('Van', 60, 10, 30, 40, 1),
        ]
    ],
    mot=[
        [('pedestrian', 1, 2, 4, 5, 0), ('pedestrian', 20, 20, 4, 4, 1)],
        [('pedestrian', 30, 30, 4, 4, 1)],
        [('pedestrian', 10, 20, 5, 10, 0), ('pedestrian', 0, 0, 5, 10, 1)],
        [],
    ],
    voc=[[('person', 0, 0, 96, 54, 0), ('café', 10, 20, 10, 5, 1)]],
    yolo=[[('no', 36, 13.5, 24, 27, 0)], []],
    visdrone=[[('car', 1, 2, 3, 4, 0), ('car', 10, 10, 20, 20, 1), ('car', 40, 2, 3, 4, 1)]],
    okutama=[[('Person', 10, 20, 5, 10, 0)], []],
    icg=[[('person', 2, 1, 7, 6, 0)]],
)


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def convert_sample(format, directory, files, **options):
    """Convert ``files``, and return the summary and the boxes in the form of ``EXPECTED``."""
    root, out = write_files(directory / 'dätä [1] 東', files), directory / 'ann.json'
    summary = convert(format, root, out, **options)
    coco = json.loads(out.read_text())
    assert all((root / image['file_name']).is_file() for image in coco['images'])
    names = {category['id']: category['name'] for category in coco['categories']}
    return summary, [
        [
            (names[annotation['category_id']], *annotation['bbox'], annotation['iscrowd'])
            for annotation in coco['annotations']
            if annotation['image_id'] == image['id']
        ]
        for image in coco['images']
    ]
