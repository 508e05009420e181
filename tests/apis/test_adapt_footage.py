"""``adapt`` on footage in the forms that users have, and on bad input."""

import json

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from PIL import Image
from typer.testing import CliRunner

from mmgeoshift import GeoShiftError
from mmgeoshift.apis import adapt
from mmgeoshift.datasets.io.images import read_image
from mmgeoshift_cli import app
from tests.helpers.adaptation import SMALL_EFFORT, mock_fine_tune, write_images
from tests.helpers.footage import RAW_OFFSET
from tests.helpers.squares import write_detector, write_frames, write_video

pytestmark = pytest.mark.usefixtures('skip_runner_setup')


@pytest.fixture
def base_files(tmp_path):
    return write_detector(tmp_path)


@pytest.mark.parametrize('loader', ['LoadImageFromFile', 'LoadRawCounts'])
def test_narrow_16_bit_frames_are_mapped_in_training_and_deployment(
    loader, base_files, tmp_path, monkeypatch
):
    config, target = base_files[0], write_frames(tmp_path / 'target', 20, frames=4)
    config.write_text(config.read_text().replace('LoadImageFromFile', loader))
    for path in target.iterdir():
        cv2.imwrite(str(path), read_image(path).astype(np.uint16) + RAW_OFFSET)
    datasets, work_dir = mock_fine_tune(monkeypatch), tmp_path / 'w'
    options = dict(val=tmp_path / 'target.json', val_images=target, effort=SMALL_EFFORT)
    summary = adapt(*base_files, target, work_dir, plain=True, **options)

    is_custom = loader == 'LoadRawCounts'
    assert ('7680 to 7935' in str(summary['notices'])) != is_custom
    assert summary['val_ap50']['adapted'] == 100
    assert np.unique(datasets[0].sources[0].samples[0].image).tolist() == [0, 255]
    review_image = cv2.imread(str(work_dir / 'review/images/01.png'), cv2.IMREAD_UNCHANGED)
    assert review_image.max() == 255 + RAW_OFFSET * is_custom
    for name in ('adapted', 'plain'):
        model = init_detector(f'{work_dir}/{name}.py', f'{work_dir}/{name}.pth', 'red', 'cpu')
        scores = inference_detector(model, str(target / '0.png')).pred_instances.scores
        assert (scores > 0.25).sum() == 4


def test_command_reads_several_targets_and_skips_black_frames(base_files, tmp_path, monkeypatch):
    paths = sorted(write_frames(tmp_path / 'all', 20, frames=5).iterdir())
    images, black = list(map(read_image, paths)), np.zeros((512, 640, 3), np.uint8)
    video = write_video(tmp_path / '12:30 é.AVI', [black, *images[:3]])
    write_images(tmp_path / 'stills', [*images[3:], black])
    datasets = mock_fine_tune(monkeypatch)
    argv = ['adapt', *base_files, '--teacher', base_files[0], '--teacher-checkpoint', base_files[1]]
    argv += ['--teacher-classes', 'red=red', 'green=green', '--target', video]
    argv += ['--target', tmp_path / 'stills', '--work-dir', tmp_path / 'w', '--object-size', 32]
    argv += ['--max-iters', 7, '--no-report-frames']
    result = CliRunner().invoke(app, list(map(str, argv)), catch_exceptions=False)

    assert 'trained on 5 model-labelled frames' in result.output
    names = [sample.path for sample in datasets[-1].sources[0].samples]
    assert names == [
        *(f'12:30 é.AVI#{index}' for index in (1, 2, 3)),
        'stills/0.png',
        'stills/1.png',
    ]
    evidence = json.loads((tmp_path / 'w' / 'summary.json').read_text())['evidence']
    assert evidence['zoom'] == pytest.approx(evidence['detector_object_size'] / 16, abs=0.01)
    # The only image is the histogram.
    assert (tmp_path / 'w' / 'report.html').read_text().count('data:image') == 1
    assert sum(map(len, datasets)) == 7 * 4


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(target='nowhere'), 'nowhere: '),
        (dict(target='stock.py'), 'stock.py: .*video'),
        (dict(config='nowhere.py'), 'nowhere.py: .*config'),
        (dict(config='target.json'), 'target.json: .*model'),
        (dict(checkpoint='stock.py'), 'stock.py: .*checkpoint'),
        (dict(checkpoint='empty.pth'), 'empty.pth: .*backbone.weight'),
        (dict(work_dir='target'), 'target: .*empty'),
        (dict(work_dir='stock.py/w'), 'stock.py/w: .*writ'),
        (dict(source='target.json'), '--source-images must be given together'),
        (dict(val='target.json', val_images='.'), r'0\.png'),
        (dict(classes=['blue']), "no class 'blue'"),
        (dict(cfg_options={'model.data_preprocessor.pad_size_divisor': 0}), 'stock.py: .* fails'),
        (dict(labels_images='target'), '--labels and --labels-images must be given together'),
        (dict(target=['target', 'nowhere']), 'nowhere: '),
        (dict(target='black'), 'black: no usable frames: 3 are blank'),
        (dict(max_iters=-1), '--max-iters'),
        (dict(budget=0.5), '--budget'),
        (dict(object_size=float('nan')), '--object-size'),
        (dict(device='cuda:9'), 'cuda:9'),
        (dict(cfg_options={'test_dataloader.dataset.metainfo.classes': ['a']}), 'Class mismatch'),
    ],
)
def test_adapt_rejects_bad_input_before_writing(
    options, message, base_files, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_frames(tmp_path / 'target', 16, frames=1)
    torch.save({}, 'empty.pth')
    write_images(tmp_path / 'black', [np.zeros((32, 32, 3), np.uint8)] * 3)
    valid = dict(config='stock.py', checkpoint='stock.pth', target='target', work_dir='w')
    with pytest.raises(GeoShiftError, match=message):
        adapt(**{**valid, **options})
    assert not (tmp_path / 'w').exists()


def test_adapt_rejects_annotations_that_ignore_exif_rotation(base_files, tmp_path):
    target, exif = write_frames(tmp_path / 'target', 16, frames=1), Image.Exif()
    exif[274] = 6
    Image.new('RGB', (640, 512)).save(target / '0.png', 'JPEG', exif=exif)
    with pytest.raises(GeoShiftError, match=r'0\.png: .*512 x 640.*EXIF'):
        adapt(
            *base_files,
            target,
            tmp_path / 'w',
            source=tmp_path / 'target.json',
            source_images=target,
        )
