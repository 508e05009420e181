import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from typer.testing import CliRunner

from mmgeoshift import GeoShiftError
from mmgeoshift.apis import gap, ptl
from mmgeoshift.engine.hooks.progress_hook import ProgressHook
from mmgeoshift_cli import app
from tests.helpers.browser import needs_browser, open_page
from tests.helpers.footage import RAW_OFFSET
from tests.helpers.ptl_config import load_weights, write_ptl_config

pytestmark = pytest.mark.usefixtures('skip_runner_setup')
MARKUP = '<b>{{$HOME}}\'"'


@pytest.fixture(scope='module')
def data_root(data, tmp_path_factory):
    """A pool with camera positions, and file names that contain HTML and a config variable."""
    root = shutil.copytree(data, tmp_path_factory.mktemp('ptl') / 'data')
    coco = json.loads((root / 'source_val.json').read_text())
    for image in coco['images']:
        name = f'{MARKUP}{image["file_name"]}'
        (root / 'source_val' / image['file_name']).rename(root / 'source_val' / name)
        image.update(file_name=name, altitude=5 * image['id'], radius=10)
    (root / 'source_val.json').write_text(json.dumps(coco))
    return root


@pytest.fixture(scope='module')
def config(data_root):
    return write_ptl_config(data_root.parent, data_root)


@pytest.fixture(scope='module')
def finished_dir(config, data_root):
    before = {path: path.read_bytes() for path in data_root.rglob('*.*')}
    ptl(config, config.parent / 'finished')
    assert {path: path.read_bytes() for path in data_root.rglob('*.*')} == before
    return config.parent / 'finished'


def test_each_round_adds_distinct_images(finished_dir, data_root):
    first, second, final = json.loads((finished_dir / 'summary.json').read_text())['stages']
    assert [(s['real'], s['rendered']) for s in (first, second, final)] == [(3, 0), (3, 2), (3, 4)]
    assert len({image['name'] for stage in (first, second) for image in stage['chosen']}) == 4
    images = json.loads((finished_dir / 'final' / 'rendered.json').read_text())['images']
    assert {image['file_name'] for image in images} == set(
        map(str, finished_dir.glob('*/images/*'))
    )
    model = init_detector(
        str(finished_dir / 'final.py'), str(finished_dir / 'final.pth'), 'red', 'cpu'
    )
    assert type(model).__name__ == 'RetinaNet'
    assert len(inference_detector(model, str(data_root / 'target_val' / '0000.jpg')).pred_instances)


@needs_browser
def test_report_renders_in_browser(finished_dir):
    with open_page(finished_dir / 'report.html') as page:
        assert page.locator('#stages tr').count() == 4
        assert page.locator('#scores, #gaps, #cameras').count() == 3
        assert page.locator('.objects img').count() == 8
        assert MARKUP in page.locator('details').first.text_content()


def test_resume_after_each_step_is_exact(config, finished_dir, tmp_path, monkeypatch):
    interrupted_dirs, before_train_iter = [], ProgressHook.before_train_iter

    def interrupt_once(hook, runner, *args, **kwargs):
        if runner.iter == 1 and runner.work_dir not in interrupted_dirs:
            interrupted_dirs.append(runner.work_dir)
            raise KeyboardInterrupt
        before_train_iter(hook, runner, *args, **kwargs)

    monkeypatch.setattr(ProgressHook, 'before_train_iter', interrupt_once)
    while (
        CliRunner().invoke(app, ['ptl', str(config), '--work-dir', str(tmp_path)]).exit_code == 130
    ):
        pass
    assert len(interrupted_dirs) == 5
    for name in ('final.pth', 'round_2/gan.pth'):
        torch.testing.assert_close(
            load_weights(tmp_path / name), load_weights(finished_dir / name), rtol=0, atol=0
        )
    assert not list(tmp_path.glob('*/unfinished*'))
    with pytest.raises(GeoShiftError, match=r'\bconfig\b'):
        ptl(config, tmp_path, seed=1)


@pytest.mark.parametrize(
    ('method', 'expected'),
    [
        ('real_only', [(3, 0, 2)]),
        ('pretrain_finetune', [(0, 6, 2), (3, 0, 1)]),
        ('naive_merge', [(3, 6, 2)]),
        ('naive_merge_transform', [(3, 6, 2)]),
    ],
)
def test_baseline_training_sets_and_iterations(method, expected, config, tmp_path):
    summary = ptl(config, tmp_path, cfg_options={'ptl.method': method, 'val_dataloader': None})
    assert [
        (s['real'], s['rendered'], s['steps']) for s in summary['stages'] if 'real' in s
    ] == expected
    assert len(list(tmp_path.glob('pool/images/*'))) == 6 * ('transform' in method)


@pytest.mark.parametrize(('method', 'rendered'), [('whole_pool', 6), ('ptl', 4)])
def test_final_stage_after_pretraining_uses_real_images_only(method, rendered, config, tmp_path):
    options = {'ptl.method': method, 'ptl.pretrain_share': 1.5, 'ptl.translation': None}
    stages = ptl(config, tmp_path, cfg_options=options)['stages'][-2:]
    assert [(s['real'], s['rendered'], s['steps']) for s in stages] == [(3, rendered, 3), (3, 0, 2)]


def test_rounds_stop_when_pool_is_exhausted(config, tmp_path):
    options = {'ptl.per_round': 9, 'ptl.translation': None, 'ptl.selection.strategy': 'random'}
    assert (
        'pool ran out after 1 of 2 rounds' in ptl(config, tmp_path, cfg_options=options)['verdict']
    )


def test_diverged_gan_resumes_with_lower_lr(config, finished_dir, tmp_path):
    with pytest.raises(GeoShiftError, match=r'GAN diverged.*ptl\.translation\.lr'):
        ptl(config, tmp_path, cfg_options={'ptl.translation.lr': 1e37})
    mtime = (tmp_path / 'round_1' / 'detector.pth').stat().st_mtime_ns
    ptl(config, tmp_path)
    assert (tmp_path / 'round_1' / 'detector.pth').stat().st_mtime_ns == mtime
    torch.testing.assert_close(
        load_weights(tmp_path / 'final.pth'), load_weights(finished_dir / 'final.pth')
    )


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'ptl': None}, 'ptl: expected a dict'),
        ({'ptl.round': 3}, "ptl: unknown key 'round'"),
        ({'ptl.selection.tau': 0}, r'ptl\.selection\.tau: .*greater than 0, got 0'),
        ({'ptl.translation.size': 30}, r'ptl\.translation\.size: .*multiple of 4'),
        ({'ptl.shots': 7}, 'only 6 images have a box'),
        ({'ptl.pool.ann_file': 'absent.json'}, r'absent\.json: '),
        ({'ptl.pool.masks': 'absent'}, r'absent/.*\.png: '),
        ({'ptl.method': 'naive_merge_transform', 'ptl.translation': None}, 'needs a GAN'),
        ({'train_cfg.max_iters': None}, 'iteration-based loop'),
        ({'param_scheduler.0.begin': 2}, 'has begin=2, but train_cfg.max_iters is 2'),
        ({'model.bbox_head.num_classes': 2}, 'num_classes'),
    ],
)
def test_invalid_config_is_rejected_before_writing(options, message, config, tmp_path):
    with pytest.raises(GeoShiftError, match=message):
        ptl(config, tmp_path / 'w', cfg_options=options)
    assert not (tmp_path / 'w').exists()


def test_finished_run_restores_outputs_and_rejects_changed_images(data, tmp_path, capsys):
    data_copy, work_dir = shutil.copytree(data, tmp_path / 'data'), tmp_path / 'w'
    coco = json.loads((data_copy / 'source_train.json').read_text())
    coco['categories'].append(dict(id=9, name='[cars]'))
    coco['annotations'].append(dict(coco['annotations'][0], category_id=9))
    (data_copy / 'source_train.json').write_text(json.dumps(coco))
    config = write_ptl_config(tmp_path, data_copy)
    options = {'ptl.method': 'real_only'}
    summary = ptl(config, work_dir, cfg_options=options)
    assert "left out: '[cars]' (1)" in capsys.readouterr().out
    assert summary['unmatched_categories']['val_dataloader'] == {'[cars]': 1}
    assert '[cars]' in (work_dir / 'report.html').read_text()
    assert str(tmp_path) not in (work_dir / 'final.py').read_text()

    expected = load_weights(work_dir / 'final.pth')
    (work_dir / 'final.pth').unlink()
    assert ptl(config, work_dir, cfg_options=options) == summary
    torch.testing.assert_close(load_weights(work_dir / 'final.pth'), expected)
    for image in (data_copy / 'source_train').iterdir():
        shutil.copy(data_copy / 'target_val' / image.name, image)
    with pytest.raises(GeoShiftError, match='whose real image content differs'):
        ptl(config, work_dir, cfg_options=options)


@pytest.fixture(scope='module')
def raw_root(data_root):
    """The data as 16-bit counts. The files are PNG under their former names."""
    root = shutil.copytree(data_root, data_root.parent / 'raw' / 'data')
    for path in root.glob('source_train/*'):
        raw = cv2.imread(str(path)).astype(np.uint16) + RAW_OFFSET
        path.write_bytes(cv2.imencode('.png', raw)[1].tobytes())
    return root


def select_loader(**loader):
    return {
        f'{split}_dataloader.dataset.pipeline.0.{key}': value
        for split in ('train', 'test')
        for key, value in loader.items()
    }


def test_custom_loader_gives_the_results_of_equal_8_bit_images(config, raw_root, tmp_path):
    options = {'ptl.translation': None, 'ptl.rounds': 1}
    expected = ptl(config, tmp_path / 'plain', cfg_options=options)
    options |= select_loader(type='LoadRawCounts')
    actual = ptl(write_ptl_config(tmp_path, raw_root), tmp_path / 'raw', cfg_options=options)
    assert actual['stages'][0]['gaps'] == expected['stages'][0]['gaps'] != []
    assert actual['ap50'] == expected['ap50']

    def rank_images(directory, root):
        paths = dict(real=root / 'source_train.json', real_images=root / 'source_train')
        paths |= dict(pool=paths['real'], pool_images=paths['real_images'])
        return gap(directory / 'final.py', directory / 'final.pth', **paths, scales=[96])

    expected = rank_images(tmp_path / 'plain', config.parent / 'data')
    assert rank_images(tmp_path / 'raw', raw_root) == expected


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({}, 'more than 8 bits.*MapIntensityRange'),
        (select_loader(type='LoadRawCounts'), r'ptl\.translation .*LoadRawCounts'),
        (select_loader(color_type='unchanged'), r'ptl\.paste .*LoadImageFromFile gives uint16'),
        (
            {
                'test_dataloader.dataset.pipeline': [
                    dict(type='LoadImageFromFile'),
                    dict(type='Invert'),
                ]
            },
            'Invert is not supported',
        ),
    ],
)
def test_unsupported_loading_is_rejected(options, message, raw_root, tmp_path):
    with pytest.raises(GeoShiftError, match=message):
        ptl(write_ptl_config(tmp_path, raw_root), tmp_path / 'w', cfg_options=options)


def test_empty_pool_is_rejected(config, tmp_path):
    (tmp_path / 'p.json').write_text('{"images": [], "annotations": [], "categories": []}')
    with pytest.raises(GeoShiftError, match=r'p\.json: '):
        ptl(config, tmp_path / 'w', cfg_options={'ptl.pool.ann_file': str(tmp_path / 'p.json')})


def test_gap_ranks_unmatched_images_last(finished_dir, data, tmp_path):
    pool = shutil.copytree(data / 'source_train', tmp_path / 'pool')
    coco = json.loads((data / 'source_train.json').read_text())
    for annotation in coco['annotations']:
        if annotation['image_id'] == 2:
            annotation['bbox'] = [0, 0, 160, 1]
    (tmp_path / 'pool.json').write_text(json.dumps(coco))
    datasets = dict(
        real=data / 'source_train.json',
        real_images=pool,
        pool=tmp_path / 'pool.json',
        pool_images=pool,
    )
    argv = [
        finished_dir / 'final.py',
        finished_dir / 'final.pth',
        '--scales',
        96,
        160,
        '--out',
        tmp_path / 'g.json',
    ]
    argv += [f'--{key.replace("_", "-")}={path}' for key, path in datasets.items()]
    assert '6 images' in CliRunner().invoke(app, ['gap', *map(str, argv)]).output
    images = json.loads((tmp_path / 'g.json').read_text())['images']
    gaps = [image['gap'] for image in images if image['gap'] is not None]
    assert gaps == sorted(gaps) != []
    assert dict(file_name='0002.jpg', gap=None) in images[len(gaps) :]
    with pytest.raises(GeoShiftError, match='match a real box at score_thr=1'):
        gap(*argv[:2], **datasets, cfg_options={'model.test_cfg.score_thr': 1})
    with pytest.raises(GeoShiftError, match='already exists'):
        gap(*argv[:2], **datasets, out=tmp_path / 'g.json')
