"""Collect the results of a finished run for summary.json and the report."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from ..datasets.io.images import load_image, read_image
from ..utils.fileio import FORMAT_VERSION
from ..version import __version__
from .crops import iter_box_slices
from .settings import PTLSettings
from .stages import StageRunner

_MAX_CROP_PAIRS = 6


def build_summary(runner: StageRunner) -> dict[str, Any]:
    """Summarise a run.

    Args:
        runner: A runner whose stages have all finished.

    Returns:
        The content of summary.json.
    """
    job, stages = runner.job, [_summarise_stage(runner, name) for name in runner.records]
    summary: dict[str, Any] = dict(
        format_version=FORMAT_VERSION,
        mmgeoshift_version=__version__,
        verdict=_format_verdict(job.settings, stages),
        classes=list(job.initial_detector.classes),
        ap50=stages[-1].get('ap50'),
        steps=sum(stage.get('steps', 0) for stage in stages),
        minutes=round(sum(stage['minutes'] for stage in stages), 2),
        pool=len(job.pool),
        stages=stages,
        settings={key: value for key, value in asdict(job.settings).items() if key != 'pool'},
        device=str(job.initial_detector.device),
        seed=job.seed,
    )
    if job.unmatched:
        summary['unmatched_categories'] = job.unmatched
    return summary


def _summarise_stage(runner: StageRunner, name: str) -> dict[str, Any]:
    records, pool = runner.records[name], runner.job.pool
    stage = dict(name=name, **records.get('detector', {}))
    stage['minutes'] = round(sum(records[s]['minutes'] for s in records if s != 'score'), 2)
    if 'score' in records:
        stage['ap50'] = records['score']['ap50']
    if 'gan' in records:
        stage['gan_steps'] = records['gan']['steps']
    if selection := records.get('selection'):
        gaps = dict(zip(selection['candidates'], selection['gaps'], strict=False))
        stage['gaps'] = [round(gap, 2) for gap in gaps.values() if gap is not None]
        stage['unmatched'] = len(gaps) - len(stage['gaps'])
        stage['chosen'] = [
            dict(name=pool[index].name, gap=gaps.get(index), camera=pool[index].camera)
            for index in selection['chosen']
        ]
    return stage


def _format_verdict(settings: PTLSettings, stages: list[dict[str, Any]]) -> str:
    final, rendered_count = stages[-1], max(stage.get('rendered', 0) for stage in stages)
    text = f'The detector was trained on {final["real"]} real and {rendered_count} rendered images'
    text += f', and scores {final["ap50"]} AP50.' if 'ap50' in final else '.'
    round_count = sum('chosen' in stage for stage in stages)
    if settings.method == 'ptl' and round_count < settings.rounds:
        text += f' The pool ran out after {round_count} of {settings.rounds} rounds.'
    return text


def load_crop_pairs(runner: StageRunner) -> dict[str, list[tuple[np.ndarray, np.ndarray]]]:
    """Crop the first object of a few translated images, with a margin of a quarter of its size.

    Args:
        runner: A runner whose stages have all finished.

    Returns:
        By stage name, pairs of (h, w, 3) BGR crops from before and after the translation.
    """
    pool, pairs = runner.job.pool, defaultdict(list)
    for stage, records in runner.records.items():
        if 'images' not in records:
            continue
        indices = records['selection']['chosen'] if 'selection' in records else range(len(pool))
        for index in indices[:_MAX_CROP_PAIRS]:
            before = load_image(pool[index])
            after = read_image(runner.get_translated_path(stage, index))
            top_left, bottom_right = pool[index].boxes[:1].split(2, 1)
            margin = (bottom_right - top_left) / 4
            box = torch.cat([top_left - margin, bottom_right + margin], 1)
            for region in iter_box_slices(box, before.shape):
                pairs[stage].append((before[region], after[region]))
    return pairs
