"""``predict`` on real networks, in torch and exported, against MMDetection's own inference."""

import json

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from typer.testing import CliRunner

from mmgeoshift import GeoShiftError
from mmgeoshift.apis import export, predict
from mmgeoshift.models.layers import convs
from mmgeoshift_cli import app
from tests.helpers.exportable import (
    BUSY_FRAME,
    MULTI_VIEW,
    build_config,
    build_model_config,
    build_predictor,
    requires_onnx,
    save_detector,
)
from tests.helpers.footage import RAW_OFFSET

FRAMES = [np.roll(BUSY_FRAME, 16 * index, 1) for index in range(5)]


def write_inputs(directory, family, **wrapper):
    (directory / 'frames').mkdir()
    for index, image in enumerate(FRAMES):
        cv2.imwrite(directory / f'frames/{index}.png', image)
    predictor = build_predictor(build_config(build_model_config(family), **wrapper))
    return *map(str, save_detector(predictor, directory / 'detector.py')), directory / 'frames'


def assert_results_match(output_directory, config, checkpoint, images):
    model = init_detector(config, checkpoint, device='cpu')
    records = json.loads((output_directory / 'results.json').read_text())
    for image_id, image in enumerate(images, 1):
        expected = inference_detector(model, image).pred_instances
        rows = [[*r['bbox'], r['score']] for r in records if r['image_id'] == image_id]
        actual = torch.tensor(rows)
        actual[:, 2:4] += actual[:, :2]
        torch.testing.assert_close(actual[:, 4], expected.scores, atol=1e-4, rtol=0)
        # Boxes whose scores are equal up to rounding may be in either order.
        assert torch.cdist(actual[:, :4], expected.bboxes, torch.inf).amin(0).max() < 0.05


@pytest.mark.parametrize(
    ('family', 'wrapper'),
    [
        ('fpn', {}),
        pytest.param('retinanet', MULTI_VIEW, marks=pytest.mark.slow),
        pytest.param('rtmdet', {}, marks=pytest.mark.slow),
    ],
)
def test_two_workers_match_inference_detector(family, wrapper, tmp_path, monkeypatch):
    config, checkpoint, footage = write_inputs(tmp_path, family, **wrapper)
    monkeypatch.setattr(convs, '_MIN_CHANNELS', 16)  # Narrow models use Winograd too.
    torch.set_num_threads(2)
    try:
        predict(config, checkpoint, footage, tmp_path / 'out', draw=False)
    finally:
        torch.set_num_threads(1)
    assert_results_match(tmp_path / 'out', config, checkpoint, FRAMES)


@requires_onnx
@pytest.mark.slow
def test_exported_file_runs_with_its_intensity_range(tmp_path):
    config, checkpoint, footage = write_inputs(tmp_path, 'retinanet')
    mapping = dict(type='MapIntensityRange', low=RAW_OFFSET - 255, high=RAW_OFFSET + 255)
    load, *others = build_config({}).test_dataloader.dataset.pipeline
    loading = {'test_dataloader.dataset.pipeline': [dict(load, color_type=6), mapping, *others]}
    model = tmp_path / 'model.onnx'
    export(config, checkpoint, footage, model, cfg_options=loading)
    raw = 2 * FRAMES[1].astype(np.uint16) + (RAW_OFFSET - 255)
    cv2.imwrite(footage / '1.png', raw)
    argv = ['predict', str(model), str(footage), '--out', str(tmp_path / 'out')]
    output = CliRunner().invoke(app, argv).output
    assert 'in 5 frames' in output and 'is mapped' not in output
    assert_results_match(tmp_path / 'out', config, checkpoint, FRAMES)
    cv2.imwrite(footage / '2.png', BUSY_FRAME[:50])
    with pytest.raises(GeoShiftError, match=r'frame 2\.png.*shape'):
        predict(model, None, footage, tmp_path / 'other')


@requires_onnx
def test_damaged_onnx_file_is_rejected(tmp_path):
    (tmp_path / 'model.onnx').write_text('damaged')
    with pytest.raises(GeoShiftError, match='not a file from mmgeoshift export'):
        predict(tmp_path / 'model.onnx', None, tmp_path, tmp_path / 'out')
