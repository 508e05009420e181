import re

import cv2
import pytest

from tests.helpers.exportable import (
    BUSY_FRAME,
    build_config,
    build_model_config,
    build_predictor,
    requires_onnx,
    save_detector,
)
from tests.helpers.processes import PYTHON, ROOT, run_command


@pytest.mark.slow
@requires_onnx
def test_table_has_a_speedup_for_each_runtime(tmp_path):
    cfg = build_config(build_model_config('retinanet'))
    cfg.default_scope, cfg.visualizer = 'mmdet', dict(type='DetLocalVisualizer')
    detector_files = save_detector(build_predictor(cfg), tmp_path / 'detector.py')
    cv2.imwrite(tmp_path / 'frame.png', BUSY_FRAME)
    options = ('--sizes', '640x384', '--inputs', 'video', '--frames', 3, '--onnx')
    script = ROOT / 'tools/benchmarks/predict_speed.py'
    output = run_command(
        PYTHON, script, 'frame.png', '--detector', *detector_files, *options, cwd=tmp_path
    )
    assert re.search(r'\| 640 x 384 \| video \| 3 \| [\d.]+( \| [\d.]+ \([\d.]+x\)){2} \|', output)
