import copy
import json
import re
import shlex
import sys

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from mmgeoshift import GeoShiftError
from mmgeoshift.apis import export
from mmgeoshift.inference.onnx_predictor import OnnxPredictor
from mmgeoshift_cli import app
from tests.helpers.exportable import (
    BLANK_FRAME,
    BUSY_FRAME,
    CLASSES,
    MULTI_VIEW,
    assert_same_detections,
    build_config,
    build_model_config,
    build_predictor,
    requires_onnx,
    save_detector,
)
from tests.helpers.processes import PYTHON, ROOT, run_command
from tests.helpers.squares import write_video

PAGE = (ROOT / 'docs' / 'deploy.md').read_text()


@pytest.fixture
def arguments(tmp_path):
    predictor = build_predictor(build_config(build_model_config('retinanet')))
    cv2.imwrite(tmp_path / 'frame.png', BUSY_FRAME)
    paths = save_detector(predictor, tmp_path / 'detector.py')
    return *paths, tmp_path / 'frame.png', tmp_path / 'out' / 'model.onnx'


@pytest.fixture(scope='module')
def trace_once():
    """Trace only the first detector, and return a copy of its graph for every later one."""
    from mmgeoshift.inference.onnx.graph import trace_detector

    graphs = []

    def get_graph(*args):
        graphs[:] = graphs or [trace_detector(*args)]
        return copy.deepcopy(graphs[0])

    return get_graph


@pytest.fixture
def predictor(tmp_path, monkeypatch, trace_once):
    """The detector of the manual's command, whose files are in the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr('mmgeoshift.inference.onnx.exporter.trace_detector', trace_once)
    predictor = build_predictor(build_config(build_model_config('fpn'), **MULTI_VIEW))
    save_detector(predictor, tmp_path / 'adapted' / 'adapted.py')
    write_video(tmp_path / 'new_camera.mp4', [BUSY_FRAME, BUSY_FRAME[::-1].copy()])
    return predictor


def run_manual_command(*options):
    [command] = re.findall(r'^mmgeoshift (export .*)', PAGE, re.MULTILINE)
    return CliRunner().invoke(app, [*shlex.split(command), *options])


@requires_onnx
def test_manual_exports_and_runs_multi_view_detector(predictor, tmp_path):
    import onnx

    result = run_manual_command()
    assert result.exit_code == 0, (result.output, result.exception)
    assert re.search(r'on [1-9]\d+ boxes in 2 frames', result.output)

    model = onnx.load('model.onnx')
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {''}
    assert not {'If', 'Loop'} & {node.op_type for node in model.graph.node}
    assert str(ROOT).encode() not in model.SerializeToString()

    exported, expected = OnnxPredictor('model.onnx'), predictor.detect(BUSY_FRAME)
    assert exported.classes == CLASSES
    assert len(expected) >= 10
    assert_same_detections(exported.detect(BUSY_FRAME), expected)
    assert exported.detect(BLANK_FRAME).bboxes.shape == (0, 4)
    with pytest.raises(GeoShiftError, match=r'shape \(180, 248, 3\)'):
        exported.detect(BUSY_FRAME[1:])

    [script] = re.findall(r'```python\n(# detect\.py\n.*?)```', PAGE, re.DOTALL)
    blocker = 'import sys; sys.modules.update(torch=None, mmdet=None, mmgeoshift=None)\n'
    (tmp_path / 'detect.py').write_text(blocker + script)
    output = run_command(PYTHON, 'detect.py', 'model.onnx', 'new_camera.mp4', cwd=tmp_path)
    assert re.search(r'^1 (car|vélo) 0\.\d\d \[', output, re.MULTILINE)


@requires_onnx
@pytest.mark.parametrize(
    ('option', 'message'),
    [
        ('model.test_cfg.rcnn.max_per_img=25', 'no counterpart'),
        ('test_dataloader.dataset.pipeline.1.backend=pillow', 'grey levels'),
    ],
)
def test_mismatch_writes_nothing(predictor, tmp_path, option, message):
    assert run_manual_command('--out', 'first.onnx').exit_code == 0
    files = set(tmp_path.iterdir())
    result = run_manual_command('--cfg-options', option)  # The cached graph lacks the option.
    assert result.exit_code == 1
    assert message in result.output
    assert set(tmp_path.iterdir()) == files


@requires_onnx
@pytest.mark.slow
def test_intensity_range_of_raw_example_is_stored(arguments):
    cv2.imwrite(arguments[2], BUSY_FRAME[..., 0].astype(np.uint16) * 4 + 7000)
    summary = export(*arguments)
    metadata = OnnxPredictor(arguments[-1]).session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata['intensity_range']) == pytest.approx([7000, 8020], abs=30)
    assert '8-bit frames' in summary.notices[0]


@requires_onnx
def test_invalid_output_or_example_is_refused(arguments, tmp_path):
    config, checkpoint, example, out = arguments
    with pytest.raises(GeoShiftError, match=r'must name a \.onnx file'):
        export(config, checkpoint, example, checkpoint, overwrite=True)
    (tmp_path / 'old.onnx').write_text('deployed')
    with pytest.raises(GeoShiftError, match='--overwrite'):
        export(config, checkpoint, example, tmp_path / 'old.onnx')
    cv2.imwrite(tmp_path / 'small.png', BUSY_FRAME[:100])
    with pytest.raises(GeoShiftError, match=r'frame\.png is 248 x 180, small\.png is 248 x 100'):
        export(config, checkpoint, tmp_path, out)


def test_missing_onnx_runtime_gives_one_error(monkeypatch):
    monkeypatch.setitem(sys.modules, 'onnxruntime', None)
    with pytest.raises(GeoShiftError, match=r'Python 3\.14.*\[onnx\]'):
        export('detector.py', 'detector.pth', 'frame.png', 'model.onnx')
