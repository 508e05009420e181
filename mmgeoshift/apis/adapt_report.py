"""Evaluate a finished adaptation, and write its summary.json and report.html."""

from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

from rich.progress import Progress

from ..adaptation.comparison import Comparison, compare_detectors
from ..adaptation.job import AdaptationJob, AdaptationResult
from ..adaptation.summary import build_summary
from ..datasets.io.frame_source import FrameSource
from ..datasets.io.intensity import convert_to_bgr8
from ..evaluation.frame_comparison import FrameComparison, compare_frames, get_score_thr
from ..inference.export import save_detector
from ..structures.annotated_image import AnnotatedImage
from ..utils.dist_utils import run_on_main_rank
from ..utils.fileio import write_json
from ..visualization.report import Example, Gallery, write_report

_EXAMPLE_COUNT = 3  # Of the best frames, and of the worst.


def report_adaptation(
    job: AdaptationJob,
    result: AdaptationResult,
    work_dir: Path,
    *,
    frames: FrameSource,
    val_set: Sequence[AnnotatedImage],
    notices: Sequence[str],
    plain: bool,
    report_frames: bool,
    minutes: float,
    progress: Progress,
) -> dict[str, Any]:
    """Write ``report.html``, ``resized.*`` if they are recommended, and last ``summary.json``.

    Args:
        job: The inputs of the adaptation.
        result: Its result.
        work_dir: The output directory.
        frames: The footage.
        val_set: The labelled frames of the new camera, if any.
        notices: The notices that were printed before the run.
        plain: Whether ``plain.py`` was written.
        report_frames: Whether the report embeds frames.
        minutes: The wall time of the run.
        progress: The progress display.

    Returns:
        The content of ``summary.json``.
    """
    comparison = compare_detectors(job, result, plain, val_set, frames.load_image, progress)
    summary = build_summary(job, result, comparison, minutes)
    summary.update(skipped=frames.skipped, notices=list(notices))

    def write_files() -> None:
        if (name := summary['recommendation']['detector']) == 'resized':
            detector = comparison.detectors[name]
            save_detector(detector, detector.cfg, work_dir / name)
        gallery = None
        if report_frames:
            gallery = _build_gallery(job, comparison, _select_shown_detector(summary), frames)
        write_report(work_dir / 'report.html', summary, gallery)
        write_json(work_dir / 'summary.json', summary, indent=2)

    run_on_main_rank(write_files)
    return summary


def _select_shown_detector(summary: dict[str, Any]) -> str:
    """Return the recommended detector, or if that is the stock one, a result that it beats."""
    recommendation = summary['recommendation']
    if recommendation['detector'] != 'stock':
        return recommendation['detector']
    return next(iter(recommendation['regressions']), 'adapted')


def _build_gallery(
    job: AdaptationJob, comparison: Comparison, name: str, frames: FrameSource
) -> Gallery:
    def load_example(boxes: FrameComparison) -> Example:
        sample = comparison.samples[boxes.index]
        # The directories of --val may be private.
        frame_name = PurePath(sample.path).name if comparison.has_val else sample.path
        return Example(frame_name, convert_to_bgr8(frames.load_image(sample)), boxes)

    before, after = comparison.evaluations['stock'], comparison.evaluations[name]
    ranked = compare_frames(before, after, comparison.has_val)
    ranked = [frame for frame in ranked if frame.before or frame.after] or ranked
    worst_count = min(_EXAMPLE_COUNT, len(ranked) // 2)
    best = sorted(ranked[worst_count:], key=lambda frame: -frame.improvement)[:_EXAMPLE_COUNT]
    return Gallery(
        footage=convert_to_bgr8(job.frames[0].image),
        score_thrs=[('stock', get_score_thr(before)), (name, get_score_thr(after))],
        classes=job.base_detector.classes,
        best=list(map(load_example, best)),
        worst=list(map(load_example, ranked[:worst_count])),
    )
