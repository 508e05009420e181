import json
from itertools import islice, pairwise

import cv2
import numpy as np
import pytest
import torch
from mmengine.config import Config

from mmgeoshift import config_path
from mmgeoshift.datasets import PITCorrection
from mmgeoshift.datasets.io.coco import read_coco
from mmgeoshift.datasets.io.images import read_image
from mmgeoshift.geometry.pit import PIT
from mmgeoshift.inference.loading import load_detector
from mmgeoshift.inference.predictor import Predictor
from mmgeoshift.visualization.curves import plot_ap_by_count, plot_homographies
from mmgeoshift.visualization.feature_maps import extract_view_features
from mmgeoshift.visualization.logs import read_homography_history
from mmgeoshift.visualization.pit_approximation import (
    assign_homographies,
    compute_correspondences,
    fit_scales,
    plot_pit_approximation,
)
from tests.helpers.annotation_samples import write_files
from tools import figures

HOMOGRAPHIES = [[1, 1, 0, 0], [2, 2, 0, 0]]


@pytest.fixture(autouse=True)
def use_tmp_cwd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope='module')
def models(tmp_path_factory):
    """The config and weights of a plain detector, and of the same with two views."""
    directory = tmp_path_factory.mktemp('models')
    config = Config.fromfile(config_path('demo/demo_source.py'))
    config.test_dataloader.dataset.pipeline[1].scale = (150, 60)  # So that there is padding.
    base_cfg = {key: config.to_dict()[key] for key in ('model', 'test_dataloader')}
    neck = dict(init=HOMOGRAPHIES, aggregator=dict(type='MaxAggregator'))
    wrapper = dict(type='GeoShiftDetector', detector_type='FasterRCNN', homography_neck=neck)
    for name, model in dict(plain=base_cfg['model'], views=base_cfg['model'] | wrapper).items():
        text = f'model = {model}\ntest_dataloader = {base_cfg["test_dataloader"]}\n'
        (directory / f'{name}.py').write_text(text)
    torch.save(
        Predictor(config, ['car'], torch.device('cpu')).model.state_dict(), directory / 'w.pth'
    )
    return {name: (directory / f'{name}.py', directory / 'w.pth') for name in ('plain', 'views')}


@pytest.fixture
def frame(data):
    return data / 'target_val' / '0000.jpg'


def draw_figure(*argv):
    figures.main([*map(str, argv), '--out', 'new/figure.png'])
    return cv2.imread('new/figure.png')


def format_log(steps, sx):
    row = {'H0.sx': sx, 'H0.sy': 2, 'H0.lx': 3, 'H0.ly': 4}
    lines = [*(dict(row, step=step) for step in steps), {'coco/bbox_mAP_50': 0.9, 'step': 9}]
    return ''.join(f'{json.dumps(line)}\n' for line in lines)


def write_test_logs(directory, neck, *scores):
    files = {'0/vis_data/scalars.json': format_log([1], 1)}
    for launch, score in enumerate(scores, 1):
        files[f'{launch}/{launch}.json'] = json.dumps({'coco/bbox_mAP_50': score})
        model = dict(type='GeoShiftDetector', homography_neck=neck)
        files[f'{launch}/vis_data/config.py'] = f'model = {model}'
    return write_files(directory, files)


def test_view_features_match_aggregator_inputs(models, frame):
    detector, image = load_detector(*models['views'], 'cpu'), read_image(frame)
    maps = extract_view_features(detector.model, detector.pipeline(image), (60, 150), 0)
    assert not maps.views[0].isnan().any()
    assert 0.15 < maps.views[1].isfinite().float().mean() < 0.35
    expected = maps.views.nan_to_num(-torch.inf).amax(0)
    torch.testing.assert_close(maps.aggregated, expected, atol=1e-4, rtol=1e-4)
    assert draw_figure('views', *models['views'], frame).std() > 0


def test_detections_has_column_per_model_and_labels(models, frame, data, monkeypatch):
    columns, save = {}, figures.save_comparison
    monkeypatch.setattr(figures, 'save_comparison', lambda *a: (columns.update(a[2]), save(*a)))
    labels = (data / 'target_val.json', data / 'target_val')
    options = [arg for name, files in models.items() for arg in ('--model', name, *files)]
    assert (
        draw_figure('detections', frame, *options, '--labels', *labels, '--score-thr', 0).std() > 0
    )
    assert list(columns) == ['Labels', 'plain', 'views']
    assert columns['Labels'][0][1].tolist() == read_coco(*labels, ['car'])[0].boxes.tolist()
    expected = load_detector(*models['plain'], 'cpu').detect(read_image(frame)).bboxes
    assert len(expected)
    np.testing.assert_allclose(columns['plain'][0][1], expected, atol=1e-3)


def test_resumed_logs_merge_into_one_curve(tmp_path):
    logs = {
        '1/vis_data/scalars.json': format_log([1, 2, 3, 4], 1),
        '2/vis_data/scalars.json': format_log([3], 5),
    }
    steps, values = read_homography_history(write_files(tmp_path / 'run', logs))
    curves = [axes.lines[0].get_xydata().tolist() for axes in plot_homographies(steps, values).axes]
    assert curves[0] == [[1, 1], [2, 1], [3, 5]]
    assert [curve[0][1] for curve in curves] == [1, 2, 3, 4]
    assert draw_figure('homographies', 'run').std() > 0


def test_ap_by_n_reads_last_test_of_each_run(tmp_path, capsys):
    necks = dict(a=dict(num_homographies=3), b=dict(init=HOMOGRAPHIES))
    runs = [write_test_logs(tmp_path / name, neck, 0.1, 0.5) for name, neck in necks.items()]
    assert draw_figure('ap-by-n', *runs).std() > 0
    assert [line[:16] for line in capsys.readouterr().out.splitlines()[:2]] == [
        'N = 3: AP50 50.0',
        'N = 2: AP50 50.0',
    ]
    mean = plot_ap_by_count([(3, 50), (1, 20), (3, 60)]).axes[0].lines[0]
    assert mean.get_xydata().tolist() == [[1, 20], [3, 55]]


def test_pit_error_decreases_with_homography_count():
    canvas, frame = compute_correspondences(PIT((40, 120), 90))
    errors = [
        assign_homographies(fit, canvas, frame)[0] for fit in islice(fit_scales(canvas, frame), 6)
    ]
    assert all(b.square().mean() < a.square().mean() for a, b in pairwise(errors))
    # Along the middle row, the identity is off by f (tan t - t), where f is 60.
    angle = (0.5 - 15 * np.pi) / 60
    assert float(errors[0][len(canvas) // 2, 0]) == pytest.approx(
        60 * (angle - np.tan(angle)), 1e-3
    )


def test_plotted_pit_matches_pit_correction(frame):
    image, pit = read_image(frame), PIT((64, 160), 90)
    images = [axes.images for axes in plot_pit_approximation(image, pit, 8, 8).axes]
    exact, approximate = (images[i][0].get_array()[..., ::-1].astype(float) for i in (3, 6))
    expected = PITCorrection(90)(dict(img=image, ori_shape=(64, 160)))['img']
    assert np.abs(exact - expected).mean() < 1
    assert 0 < np.abs(approximate - exact).mean() < 5
    assert draw_figure('pit', frame, '--fov', 90, '--up-to', 5).std() > 0


def test_invalid_arguments_are_rejected(models, frame, tmp_path):
    write_files(tmp_path, {'cut.json': format_log([1], 1) + '{"step": '})
    write_test_logs(tmp_path / 'untested', {})
    for message, argv in {
        'plain.py: the model is not a GeoShiftDetector': ('views', *models['plain'], frame),
        'level must be from 0 to': ('views', *models['views'], frame, '--level', 9),
        'nothing.jpg: ': ('pit', 'nothing.jpg', '--fov', 90),
        'fov_x': ('pit', frame, '--fov', 180),
        'homographies': ('pit', frame, '--fov', 90, '--homographies', 0),
        'nowhere: no log contains H0.sx': ('homographies', 'nowhere'),
        'cut.json:3: not a JSON object': ('homographies', 'cut.json'),
        'untested: no test log': ('ap-by-n', 'untested'),
    }.items():
        with pytest.raises(SystemExit, match=message):
            draw_figure(*argv)
    assert not list((tmp_path / 'new').iterdir())
