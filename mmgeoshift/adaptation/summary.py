"""Collect the data of a finished adaptation for summary.json and the report."""

from dataclasses import asdict
from typing import Any

import torch

from ..geometry.boxes import compute_box_sizes
from ..structures.view import View
from ..utils.fileio import FORMAT_VERSION
from ..version import __version__
from .comparison import Comparison
from .job import AdaptationJob, AdaptationResult
from .recommendation import build_recommendation
from .scale_estimation import ZOOMS

# The keys that hold one field of `detectors` for the stock detector and adapt's own results.
_COLUMN_FIELDS = dict(pixels='pixels', latency_ms='latency_ms', val_ap='ap', val_ap50='ap50')


def build_summary(
    job: AdaptationJob, result: AdaptationResult, comparison: Comparison, minutes: float
) -> dict[str, Any]:
    """Build the content of summary.json.

    Args:
        job: The inputs of the adaptation.
        result: Its result.
        comparison: The measurements of its detectors.
        minutes: The wall time of the run.

    Returns:
        A JSON-serializable dict. Windows and ``fixtures``, the static false positives, are
        (x1, y1, x2, y2) as fractions of the frame's width and height.
    """
    estimate, rows = result.search.estimate, comparison.rows
    sizes = compute_box_sizes(torch.cat([frame.bboxes for frame in estimate.objects]))
    height, width = job.base_detector.pipeline.get_resized_size(job.frames[0].image.shape[:2])
    static_boxes = torch.zeros(0, 4)
    if not result.skip_reason:
        static_boxes = result.static_boxes.bboxes / torch.tensor([width, height]).repeat(2)
    return dict(
        format_version=FORMAT_VERSION,
        mmgeoshift_version=__version__,
        adapted=result.adapted is not job.base_detector,
        trained=not result.skip_reason,
        verdict=_format_verdict(job, result),
        classes=[job.base_detector.classes[label] for label in job.labels],
        views=[_describe_view(view) for view in result.views.views],
        plain_zoom=round(result.plain_views.views[0].zoom, 2),
        weights=_describe_weights(job, result),
        adapted_weights=result.adapted_weights,
        teacher_weight=result.teacher_weight and round(result.teacher_weight, 2),
        fixtures=[[round(edge, 3) for edge in box] for box in static_boxes.tolist()],
        budget=job.budget,
        **{
            key: {name: row[field] for name, row in rows.items() if name != 'resized'}
            for key, field in _COLUMN_FIELDS.items()
            if field in rows['stock']
        },
        recommendation=build_recommendation(job, comparison),
        detectors=rows,
        resized_zoom=round(comparison.resized_zoom, 2),
        reference=dict(
            comparison.evaluations['stock'].count_references(), is_val=comparison.has_val
        ),
        evidence=dict(
            frames=len(estimate.objects),
            zooms=[round(zoom, 2) for zoom in ZOOMS],
            zoom=round(estimate.zoom, 2),
            agreement={name: round(ap50 / 100, 2) for name, ap50 in result.agreement.items()},
            detector_object_size=round(estimate.reference_size, 1),
            object_sizes=[round(size, 1) for size in sorted(sizes.tolist())],
        ),
        effort=asdict(job.effort),
        device=str(job.base_detector.device),
        seed=job.seed,
        minutes=round(minutes, 1),
    )


def _describe_view(view: View) -> dict[str, Any]:
    sx, sy, _, ly = view.homography
    return dict(zoom=round(view.zoom, 2), stretch=round(sx / sy, 2), tilt=ly, window=[*view.window])


def _describe_weights(job: AdaptationJob, result: AdaptationResult) -> str:
    if result.skip_reason:
        return f'unchanged, because {result.skip_reason}'
    parts = [f'{len(result.pseudo_labels)} model-labelled frames']
    for source, name in ((job.labelled, 'labelled frames'), (job.source, 'source images')):
        if source:
            parts.append(f'{len(source.samples)} {name}')
    return f'trained on {" and ".join(parts)}'


def _format_verdict(job: AdaptationJob, result: AdaptationResult) -> str:
    verdict = f'The weights in student.pth are {_describe_weights(job, result)}.'
    if result.adapted is result.student:
        return f'{verdict} Views add nothing within the budget.'
    zooms = ', '.join(f'{view.zoom:.2g}x' for view in result.views.views)
    is_same = result.skip_reason or result.adapted_weights == 'student'
    weights = 'them' if is_same else 'the stock weights'
    pixels = f'{result.views.pixels:.2g}x the pixels'
    return f'{verdict} adapted.py runs {weights} at {zooms}, on {pixels}.'
