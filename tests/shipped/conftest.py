import json

import pytest
from mmdet.datasets import CocoDataset

from tests.helpers.annotation_samples import make_image, write_files
from tests.helpers.downloads import write_downloads
from tools import prepare_geoshift


@pytest.fixture(scope='module', autouse=True)
def use_quick_runners(skip_runner_setup):
    pass


@pytest.fixture(scope='session')
def datasets(tmp_path_factory):
    """A data directory with miniatures of the paper's splits, of COCO and of a target."""

    root = tmp_path_factory.mktemp('datasets')
    prepare_geoshift.main([*write_downloads(root), f'--out={root / "geoshift"}'])
    coco = dict(
        info={},
        images=[dict(id=1, file_name='a.jpg', width=96, height=54)],
        annotations=[dict(id=1, image_id=1, category_id=0, bbox=[4, 4, 88, 46], area=4048)],
        categories=[dict(id=i, name=n) for i, n in enumerate(CocoDataset.METAINFO['classes'])],
    )
    coco['annotations'][0]['iscrowd'] = 0
    coco['annotations'].append(dict(coco['annotations'][0], id=2, bbox=[0, 0, 40, 54], iscrowd=1))
    files = {'target/a.jpg': make_image()}
    for split in ('train2017', 'val2017'):
        files[f'coco/{split}/a.jpg'] = make_image()
        files[f'coco/annotations/instances_{split}.json'] = json.dumps(coco)
    return write_files(root, files)


@pytest.fixture(scope='module')
def runs_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp('runs')
    yield root
    for checkpoint in root.glob('*/work_dirs/*/*.pth'):  # At full width they take gigabytes.
        checkpoint.unlink()


@pytest.fixture
def width(request, runs_directory, datasets, monkeypatch):
    """Move to a directory that has data/, and the checkpoints of the tests at this width."""
    directory = runs_directory / getattr(request, 'param', 'narrow')
    if not directory.exists():
        directory.mkdir()
        (directory / 'data').symlink_to(datasets)
    monkeypatch.chdir(directory)
    return directory.name
