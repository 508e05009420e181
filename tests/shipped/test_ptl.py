"""projects/PTL, on miniatures of its datasets as they are downloaded."""

import json
import shutil

import pytest

from mmgeoshift.apis import ptl
from tests.helpers.annotation_samples import make_image, make_polygon, write_files
from tests.helpers.processes import ROOT
from tests.helpers.shipped_configs import load_config, reduce_channels, shrink_inputs
from tools import prepare_ptl

CONFIGS = sorted((ROOT / 'projects' / 'PTL' / 'configs').glob('*.py'))


@pytest.fixture(scope='module')
def prepared_root(tmp_path_factory):
    root, files, jpeg = tmp_path_factory.mktemp('ptl'), {}, make_image()
    for split, count in {'train': 50, 'test-dev': 1}.items():
        for n in range(count):
            directory = f'visdrone/VisDrone2019-DET-{split}'
            files[f'{directory}/images/{n}.jpg'] = jpeg
            files[f'{directory}/annotations/{n}.txt'] = (
                f'30,5,32,32,1,{1 + n % 2},0,0\n1,1,9,9,1,4,0,0\n'
            )
    for split, count in dict(Train=500, Test=3).items():
        directory = f'okutama/{split}SetFrames'
        files |= {
            f'{directory}/Drone1/Noon/Extracted-Frames/1.2.3/{n}.jpg': jpeg for n in range(count)
        }
        rows = (f'0 1200 200 2400 1400 {n} 0 0 1 "Person"\n' for n in range(count))
        files[f'{directory}/Labels/SingleActionLabels/3840x2160/1.2.3.txt'] = ''.join(rows)
    person = f'<object><name>person</name>{make_polygon((2000, 500), (4000, 2500))}</object>'
    for n in range(65):
        files[f'icg/training_set/images/{n:03}.jpg'] = make_image(90, 60)
        files[f'icg/training_set/gt/bounding_box/label_me_xml/{n:03}.xml'] = (
            f'<annotation>{person}</annotation>'
        )
    write_files(root, files)
    out = root / 'data' / 'ptl'
    prepare_ptl.main([f'--out={out}', *(f'--{name}={root / name}' for name in prepare_ptl.RECIPES)])
    shutil.copytree(out / 'icg' / 'test', out / 'pool')
    shutil.copy(out / 'icg' / 'test.json', out / 'pool.json')
    return root


def test_splits_match_paper_supplement(prepared_root):
    def list_file_names(split):
        coco = json.loads((prepared_root / 'data' / 'ptl' / f'{split}.json').read_text())
        assert [category['name'] for category in coco['categories']] == ['person']
        assert len(coco['annotations']) == len(coco['images'])
        return [image['file_name'].rpartition('/')[2] for image in coco['images']]

    assert len(list_file_names('visdrone/train')) == 50
    assert set(list_file_names('okutama/train')) == {f'{n}.jpg' for n in range(0, 500, 10)}
    assert list_file_names('icg/test') == [f'{n:03}.jpg' for n in range(52, 65)]


# A 50-shot config only changes the number of shots.
@pytest.mark.parametrize(
    'path',
    [pytest.param(p, marks=[pytest.mark.slow] * ('50shot' in p.stem), id=p.stem) for p in CONFIGS],
)
def test_config_runs_one_round(path, prepared_root, monkeypatch):
    monkeypatch.chdir(prepared_root)
    small = dict(size=24, channels=2, blocks=1, epochs=1, batch_size=64)
    config = load_config(path, {'ptl.rounds': 1, 'ptl.per_round': 2, 'train_cfg.max_iters': 1})
    shrink_inputs(config)
    reduce_channels(config.model)
    config.model.test_cfg.score_thr = 0
    config.model.bbox_head.anchor_generator.octave_base_scale = 3
    config.ptl.update(translation=small, gap=dict(scales=[96], candidates=1))
    config.dump(f'{path.stem}.py')
    summary = ptl(f'{path.stem}.py', path.stem)
    shots = int(path.stem[-6:-4])
    assert [(s['real'], s['rendered']) for s in summary['stages']] == [(shots, 0), (shots, 2)]
    assert (
        path.stem.split('_')[0] in (prepared_root / path.stem / 'final' / 'real.json').read_text()
    )
