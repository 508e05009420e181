import json
from pathlib import Path

import pytest
from dataset_converters.preparation import split_images

from mmgeoshift.datasets.io.coco import read_coco
from mmgeoshift.datasets.io.image_files import list_images
from mmgeoshift.datasets.io.images import load_image
from tests.helpers.downloads import CAR_FRAME_COUNT, write_downloads
from tools.prepare_geoshift import SIZES, main


@pytest.fixture
def argv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_downloads(Path('dätä 1'))


def read_frame_names(split):
    return [Path(i['file_name']).stem for i in json.loads(Path(split).read_text())['images']]


def test_each_directory_contains_exactly_its_split(argv):
    main(argv)
    files = sorted(Path('data/geoshift').glob('*/*.json'))
    assert len(files) == 12
    for file in files:
        samples = read_coco(file, file.with_suffix(''), ['car', 'person'])
        assert [sample.path for sample in samples] == list_images(str(file.with_suffix('')))
        assert all(load_image(sample).shape[:2] == sample.size for sample in samples)
    assert read_frame_names('data/geoshift/cityscapes/val.json') == [
        'lindau_000001_000019_leftImg8bit'
    ]
    assert read_frame_names('data/geoshift/mot20/train.json') == ['000001', '000002', '000003']
    assert read_frame_names('data/geoshift/mot20/val.json') == ['000004']
    assert all('MOT20-02' in str(p.resolve()) for p in Path('data').glob('*/mot20/*/*/*.jpg'))


def test_kitti_split_depends_on_seed_and_crops_match_split(argv):
    for out, seed in dict(a=0, b=0, c=1).items():
        main([argv[1], f'--out={out}', f'--seed={seed}'])
    train, val = (read_frame_names(f'a/kitti90/{split}.json') for split in ('train', 'val'))
    assert sorted(train + val) == [f'{frame:06}' for frame in range(CAR_FRAME_COUNT)]
    assert val == read_frame_names('b/kitti90/val.json') != read_frame_names('c/kitti90/val.json')
    # A 50-degree crop of 96 pixels starts at 26, and frame n's car at 30 + n.
    crops = read_coco('a/kitti50/val.json', 'a/kitti50/val', ['car'])
    assert [round(float(crop.boxes[0, 0])) for crop in crops] == [int(n) + 4 for n in val]


@pytest.mark.parametrize(('name', 'total'), [('kitti', 6684), ('mot20', 2782)])
def test_full_datasets_get_paper_split_sizes(name, total):
    splits = split_images(range(total), SIZES[name], Path())
    assert {split: len(images) for split, images in splits.items()} == SIZES[name]


def test_invalid_input_is_reported_and_leaves_no_output(argv):
    with pytest.raises(SystemExit, match='--mot20: nowhere: no such directory'):
        main([argv[0], '--mot20=nowhere'])
    with pytest.raises(SystemExit, match='holds no train/MOT20-02'):
        main(['--mot20=dätä 1'])
    image = Path('dätä 1/kitti/training/image_2/000003.png')
    image.write_bytes(image.read_bytes()[:60])
    with pytest.raises(SystemExit, match=r'000003\.png: damaged'):
        main([argv[1]])
    assert not list(Path('data/geoshift').iterdir())
    main([argv[0]])
    with pytest.raises(SystemExit, match='cityscapes: already exists'):
        main([argv[0]])
