"""Read mmengine's JSON logs. A work directory has one timestamped subdirectory per launch."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import MODELS
from mmengine.config import Config

from ..geometry import PARAMETER_NAMES
from ..models import HomographyNeck
from ..utils.errors import GeoShiftError

_AP50_KEY = 'coco/bbox_mAP_50'


def read_homography_history(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read the logged homographies. A later launch overrides the iterations from its first on.

    Args:
        path: The work directory of stage 3, or one scalars.json.

    Returns:
        The (T,) logged iterations and the (T, N, 4) values of ``sx, sy, lx, ly``.
    """
    history: dict[int, list[list[float]]] = {}
    for log in [path] if path.is_file() else sorted(path.glob('*/vis_data/scalars.json')):
        try:
            logged = {r['step']: _parse_homographies(r) for r in _read_log(log) if 'H0.sx' in r}
        except KeyError as error:
            raise GeoShiftError(f'{log}: a line lacks the key {error}') from error
        if logged:
            history = {step: history[step] for step in history if step < min(logged)} | logged
    if not history:
        raise GeoShiftError(f'{path}: no log contains H0.sx. Pass the work directory of stage 3')
    if len(set(map(len, history.values()))) > 1:
        raise GeoShiftError(f'{path}: its logs differ in num_homographies. Pass one scalars.json')
    return np.array(list(history)), np.array(list(history.values()))


def read_test_result(work_dir: Path) -> tuple[int, float]:
    """Read the result of the last ``mim test``.

    Args:
        work_dir: The work directory in which it ran.

    Returns:
        The number of homographies, and AP50 from 0 to 100.
    """
    # Training writes its metrics, which are of the source domain, one directory deeper.
    logs = [path for path in sorted(work_dir.glob('*/*.json')) if path.stem == path.parent.name]
    scores = [(log, row[_AP50_KEY]) for log in logs for row in _read_log(log) if _AP50_KEY in row]
    if not scores:
        raise GeoShiftError(f'{work_dir}: no test log contains {_AP50_KEY}. Run mim test in it')
    log, score = scores[-1]
    config = log.parent / 'vis_data' / 'config.py'
    model = Config.fromfile(config).model
    if 'GeoShiftDetector' not in str(model.type):
        raise GeoShiftError(f'{config}: the model is a {model.type}, which has no homographies')
    # Without levels, the neck builds no aggregator.
    neck_cfg = {'type': HomographyNeck, **(model.get('homography_neck') or {}), 'levels': []}
    return len(MODELS.build(neck_cfg).homographies), 100 * score


def _parse_homographies(row: dict[str, Any]) -> list[list[float]]:
    count = sum(bool(re.fullmatch(r'H\d+\.sx', key)) for key in row)
    return [[row[f'H{index}.{name}'] for name in PARAMETER_NAMES] for index in range(count)]


def _read_log(path: Path) -> list[dict[str, Any]]:
    rows = []
    for line_number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            rows.append(dict(json.loads(line.strip() or b'{}')))
        except (TypeError, ValueError) as error:
            raise GeoShiftError(f'{path}:{line_number}: not a JSON object') from error
    return rows
