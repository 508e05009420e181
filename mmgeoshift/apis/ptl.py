"""Train a detector from a few real images and a pool of rendered ones."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.progress import Progress

from ..datasets.io.coco import describe_unmatched, read_coco
from ..datasets.io.frame_source import FrameSource
from ..inference.export import save_detector
from ..inference.loading import check_inference, load_detector
from ..inference.view_configs import check_resizable
from ..ptl.features import check_feature_support
from ..ptl.gap import compute_gaps, fit_class_gaussians
from ..ptl.job import build_job
from ..ptl.methods import METHODS
from ..ptl.pool import read_pool
from ..ptl.settings import GapSettings, PoolSettings, parse_settings
from ..ptl.stages import StageRunner
from ..ptl.summary import build_summary, load_crop_pairs
from ..utils.config_utils import read_detector_config
from ..utils.dist_utils import init_distributed, resolve_device, run_on_main_rank
from ..utils.errors import GeoShiftError
from ..utils.fileio import FORMAT_VERSION, write_json
from ..utils.progress import open_progress
from ..utils.work_dir import check_work_dir, check_writable, open_run
from ..visualization.ptl_report import write_ptl_report

_OUTPUTS = ('final.py', 'final.pth', 'report.html')


def ptl(
    config: str | Path,
    work_dir: str | Path,
    *,
    device: str | None = None,
    seed: int | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    launcher: str = 'none',
) -> dict[str, Any]:
    """Train a detector with the config's ``ptl.method``. The same call resumes an interrupted run.

    Args:
        config: A training config with a ``ptl`` key.
        work_dir: Directory for ``final.py``, ``final.pth``, ``summary.json`` and ``report.html``.
        device: A torch device. Defaults to CUDA if it is available.
        seed: Overrides the config's ``randomness.seed``.
        cfg_options: Config overrides, by dotted key.
        launcher: ``'none'``, ``'pytorch'``, ``'slurm'`` or ``'mpi'``.

    Returns:
        The content of ``summary.json``.
    """
    init_distributed(launcher, device)
    work_dir, cfg = check_work_dir(work_dir), read_detector_config(config, cfg_options or {})
    if seed is not None:
        cfg.randomness = dict(cfg.get('randomness') or {}, seed=seed)
    with open_progress() as progress:
        job = build_job(cfg, config, resolve_device(device))
        _print_unmatched(progress, job.unmatched)
        inputs, files = job.get_fingerprint(), job.list_files()
        with open_run(work_dir, 'ptl', inputs, files, lambda _: _OUTPUTS) as summary:
            if summary:
                return summary
            runner = StageRunner(job, work_dir, progress)
            METHODS[job.settings.method](runner)
            return run_on_main_rank(lambda: _write_outputs(runner))


def _print_unmatched(progress: Progress, unmatched: Mapping[str, Mapping[str, int]]) -> None:
    for sentence in describe_unmatched(unmatched):
        progress.console.out(sentence, highlight=False)


def _write_outputs(runner: StageRunner) -> dict[str, Any]:
    summary = build_summary(runner)
    save_detector(runner.detector, runner.job.initial_detector.cfg, runner.work_dir / 'final')
    write_ptl_report(runner.work_dir / 'report.html', summary, load_crop_pairs(runner))
    write_json(runner.work_dir / 'summary.json', summary, indent=2)
    return summary


def gap(
    config: str | Path,
    checkpoint: str | Path,
    *,
    real: str | Path,
    real_images: str | Path,
    pool: str | Path,
    pool_images: str | Path,
    out: str | Path | None = None,
    metric: str = GapSettings.metric,
    scales: Sequence[int] | None = None,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Rank synthetic images by ascending domain gap from a real dataset.

    Args:
        config: Config of a RetinaNet or a Faster R-CNN.
        checkpoint: Its weights.
        real: COCO file of the real images.
        real_images: Their directory.
        pool: COCO file of the synthetic images.
        pool_images: Their directory.
        out: A JSON file to write the result to. It must not exist.
        metric: ``'mahalanobis'`` or ``'euclidean'``.
        scales: Longer sides, in pixels, at which a synthetic image is measured.
        device: A torch device. Defaults to CUDA if it is available.
        cfg_options: Config overrides, by dotted key.

    Returns:
        A dict whose ``images`` lists each ``file_name`` with its ``gap`` (None if no object is
        matched), whose ``matches`` counts the matched real detections per class, and whose
        ``unmatched_categories`` counts the boxes of each category that matches no class.
    """
    options = dict(metric=metric, scales=scales or GapSettings.scales)
    settings = parse_settings(GapSettings, options, 'gap')
    if out is not None and check_writable(out).exists():
        raise GeoShiftError(f'{out}: already exists')
    with open_progress() as progress:
        detector = load_detector(config, checkpoint, device, cfg_options)
        classes, pipeline = detector.classes, detector.pipeline
        check_feature_support(detector.model)
        check_resizable(detector.cfg)  # The gap resizes the loaded images itself.
        unmatched: dict[str, dict[str, int]] = dict(real={}, pool={})
        real_set = read_coco(real, real_images, classes, unmatched['real'])
        pool_set = read_pool(PoolSettings(str(pool), str(pool_images)), classes, unmatched['pool'])
        _print_unmatched(progress, unmatched)
        real_frames = FrameSource.from_samples(real_set, pipeline.transforms)
        pool_frames = FrameSource.from_samples(pool_set, pipeline.transforms)
        for directory, frames in ((real_images, real_frames), (pool_images, pool_frames)):
            if frames.notice:
                progress.console.out(f'{directory}: {frames.notice}', highlight=False)
            check_inference(detector, frames.first.image, config)

        samples = [(image, pipeline.get_resized_size(image.size)) for image in real_set]
        model = (
            detector.model
            if 'detector_type' in detector.cfg.model
            else detector.build_fast_copy().model
        )
        gaussians = fit_class_gaussians(model, samples, real_frames.load_image, progress)
        gaps = compute_gaps(model, gaussians, pool_set, pool_frames.load_image, settings, progress)
    ranking = sorted(zip(gaps, (image.name for image in pool_set), strict=True))
    labels = sorted({label for image in real_set for label in image.labels.tolist()})
    result = dict(
        format_version=FORMAT_VERSION,
        metric=settings.metric,
        scales=list(settings.scales),
        matches={classes[i]: gaussians[i].count if i in gaussians else 0 for i in labels},
        unmatched_categories=unmatched,
        images=[dict(file_name=name, gap=g if math.isfinite(g) else None) for g, name in ranking],
    )
    if out is not None:
        write_json(Path(out).expanduser(), result, indent=1)
    return result
