"""Adapt a detector to unlabelled frames from a new camera."""

import math
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..adaptation import AdaptationJob, AdaptationPipeline, Effort
from ..adaptation.effort import estimate_effort, sample_frames
from ..adaptation.external_teacher import load_teacher, suggest_teacher
from ..adaptation.job import AdaptationResult
from ..adaptation.review import write_review_set
from ..adaptation.training_config import write_training_config
from ..datasets.crops import CropSource
from ..datasets.io.coco import describe_unmatched
from ..datasets.io.frame_source import FrameSource
from ..inference.export import make_standalone_config, save_detector, save_weights
from ..inference.loading import check_inference, load_detector
from ..inference.view_configs import (
    build_mapped_config,
    build_stock_mapping_config,
    check_resizable,
)
from ..models.layers.memory import retain_freed_memory
from ..models.necks.homography_neck import MAX_BUDGET
from ..structures.annotated_image import AnnotatedImage
from ..utils.class_names import select_labels
from ..utils.config_utils import get_type_name
from ..utils.dist_utils import init_distributed, run_on_main_rank
from ..utils.errors import GeoShiftError
from ..utils.progress import open_progress
from ..utils.work_dir import check_work_dir, open_run
from .adapt_inputs import load_samples
from .adapt_report import report_adaptation

MAX_ITERS = 1_000_000
_MAPPING_NOTICE = (
    'adapted.py and `mmgeoshift predict` apply that mapping. To run student.pth in your own '
    "config, copy adapted.py's MapIntensityRange into its test pipeline."
)


def adapt(
    config: str | Path,
    checkpoint: str | Path,
    target: str | Path | Sequence[str | Path],
    work_dir: str | Path,
    *,
    source: str | Path | None = None,
    source_images: str | Path | None = None,
    val: str | Path | None = None,
    val_images: str | Path | None = None,
    labels: str | Path | None = None,
    labels_images: str | Path | None = None,
    teacher: str | Path | None = None,
    teacher_checkpoint: str | Path | None = None,
    teacher_classes: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    object_size: float | None = None,
    budget: float = 4.0,
    max_iters: int | None = None,
    plain: bool = False,
    report_frames: bool = True,
    device: str | None = None,
    seed: int = 0,
    cfg_options: Mapping[str, Any] | None = None,
    launcher: str = 'none',
    effort: Effort | None = None,
) -> dict[str, Any]:
    """Write ``student.pth``, ``adapted.{py,pth}``, ``geoshift.py``, ``review/`` and a report.

    Repeating a call with the same arguments resumes an interrupted run.

    Args:
        config: The base detector's config file.
        checkpoint: The base detector's checkpoint.
        target: One or several videos or directories from the new camera.
        work_dir: The output directory: new, empty, or that of an interrupted run.
        source: The COCO annotations of the old camera, which are trained on too.
        source_images: The image directory of ``source``.
        val: COCO annotations of the new camera, used only to compare the results.
        val_images: The image directory of ``val``.
        labels: COCO annotations of a few frames of the new camera. They choose the teacher's
            views, and are trained on.
        labels_images: The image directory of ``labels``.
        teacher: ``'coco'``, which downloads a public detector, or another detector's config.
        teacher_checkpoint: The checkpoint of that config.
        teacher_classes: Entries ``CLASS=TEACHER_CLASS,...`` for classes whose names differ.
        classes: The names of the classes to adapt. Defaults to all.
        object_size: The typical sqrt(width * height) of an object in the target's original
            pixels. It replaces the estimate.
        budget: The maximum backbone pixels of ``adapted.py``, as a multiple of the base
            detector's, from 1 to 32.
        max_iters: The iterations of self-training. It overrides ``effort.steps``.
        plain: Whether to also write ``plain.py`` and ``plain.pth``, which need no mmgeoshift.
        report_frames: Whether ``report.html`` embeds frames of the footage and of ``val``.
        device: A torch device name. Defaults to CUDA if it is available, else the CPU.
        seed: The random seed.
        cfg_options: Overrides of config values, by dotted key.
        launcher: The distributed launcher, as in MMDetection.
        effort: The frame and iteration counts. Defaults to an estimate from the detector's FLOPs
            and the device.

    Returns:
        The content of ``summary.json``.
    """
    start_time = time.monotonic()
    if not 1 <= budget <= MAX_BUDGET:
        raise GeoShiftError(f'--budget must be from 1 to {MAX_BUDGET}, not {budget}')
    if object_size is not None and not 1 <= object_size < math.inf:
        raise GeoShiftError(f'--object-size must be 1 pixel or more, not {object_size}')
    if max_iters is not None and not 0 <= max_iters <= MAX_ITERS:
        raise GeoShiftError(f'--max-iters must be from 0 to {MAX_ITERS}, not {max_iters}')
    init_distributed(launcher, device)
    work_dir = check_work_dir(work_dir)

    with open_progress() as progress:
        base = load_detector(config, checkpoint, device, cfg_options)
        if get_type_name(base.cfg.model) in ('GeoShiftDetector', 'MultiViewDetector'):
            raise GeoShiftError(f"{config}: already has views. Pass the base detector's config.")
        check_resizable(base.cfg)
        names = [classes] if isinstance(classes, str) else classes or base.classes
        class_labels = select_labels(names, base.classes)
        frames = FrameSource(target, base.pipeline.transforms)
        image, unmatched = frames.first.image, dict[str, dict[str, int]]()
        check_inference(base, image, config)
        source_set, val_set, labelled_set = (
            load_samples(option, ann_file, image_dir, base.classes, class_labels, unmatched)
            for option, ann_file, image_dir in (
                ('--source', source, source_images),
                ('--val', val, val_images),
                ('--labels', labels, labels_images),
            )
        )
        frames.check_images([*val_set, *labelled_set])
        source_crops = _open_source(source_set, source_images, base.pipeline.transforms)
        sampled_frames = sample_frames(frames)
        external = load_teacher(
            teacher, teacher_checkpoint, teacher_classes, base, class_labels, image
        )
        notices = describe_unmatched(unmatched)
        notices += [f'{frames.notice} {_MAPPING_NOTICE}'] if frames.notice else []
        notices += [] if external else suggest_teacher([base.classes[i] for i in class_labels])
        for notice in notices:
            progress.console.print(notice, markup=False, highlight=False, emoji=False)

        # These keys are stored in run.json, where an absent key equals None.
        inputs = {
            **base.get_fingerprint(),
            '--target': frames.get_fingerprint(),
            '--source': source and Path(source),
            '--val': val and Path(val),
            '--labels': labels and Path(labels),
            '--teacher': external and (external.detector.get_fingerprint(), external.label_map),
            '--classes': class_labels,
            '--object-size': object_size and float(object_size),
            '--budget': float(budget),
            '--max-iters': max_iters,
            '--plain': plain,
            '--no-report-frames': None if report_frames else True,
            '--seed': seed,
        } | (dict(effort=effort) if effort else {})
        files = {
            '--target': frames.files,
            '--source-images': [sample.path for sample in source_set],
            '--val-images': [sample.path for sample in val_set],
            '--labels-images': [sample.path for sample in labelled_set],
        }
        with open_run(work_dir, 'adapt', inputs, files, _list_outputs) as summary:
            if summary is None:
                effort = effort or estimate_effort(base, image)
                if frames.intensity_range:
                    base = base.rebuild(build_mapped_config(base.cfg, frames.intensity_range))
                job = AdaptationJob(
                    base_detector=base,
                    frames=sampled_frames,
                    source=source_crops,
                    labelled=CropSource(labelled_set, [1], frames.load_image) if labels else None,
                    teacher=external,
                    labels=class_labels,
                    object_size=object_size,
                    budget=budget,
                    effort=effort if max_iters is None else replace(effort, steps=max_iters),
                    seed=seed,
                    # A run on another device may have another effort, and cannot continue this.
                    scratch_dir=work_dir / 'unfinished' / f'{effort.wide_steps}_{effort.steps}',
                )
                with retain_freed_memory():
                    result = AdaptationPipeline(job, progress).run()
                run_on_main_rank(
                    lambda: _write_outputs(job, result, work_dir, frames, checkpoint, plain)
                )
                summary = report_adaptation(
                    job,
                    result,
                    work_dir,
                    frames=frames,
                    val_set=val_set,
                    notices=notices,
                    plain=plain,
                    report_frames=report_frames,
                    minutes=(time.monotonic() - start_time) / 60,
                    progress=progress,
                )
            run_on_main_rank(lambda: shutil.rmtree(work_dir / 'unfinished', ignore_errors=True))
    return summary


def _open_source(
    samples: Sequence[AnnotatedImage], image_dir: str | Path | None, pipeline: Sequence[Any]
) -> CropSource | None:
    """The old camera has its own intensity range."""
    if image_dir is None:
        return None
    root = Path(image_dir).expanduser()
    images = FrameSource(root, pipeline, [os.path.relpath(s.path, root) for s in samples])
    images.check_images(samples)
    return CropSource(samples, [1], images.load_image)


def _list_outputs(summary: Mapping[str, Any]) -> list[str]:
    """``pixels`` names the detectors that the run wrote."""
    detectors, names = summary.get('pixels', ()), ['adapted.py', 'adapted.pth', 'report.html']
    names += ['plain.py', 'plain.pth'] if 'plain' in detectors else []
    if summary.get('recommendation', {}).get('detector') == 'resized':
        names += ['resized.py', 'resized.pth']
    return [*names, 'student.pth'] if 'student' in detectors else names


def _write_outputs(
    job: AdaptationJob,
    result: AdaptationResult,
    work_dir: Path,
    frames: FrameSource,
    checkpoint: str | Path,
    plain: bool,
) -> None:
    save_weights(result.student, work_dir / 'student.pth')
    save_detector(result.adapted, result.adapted.cfg, work_dir / 'adapted')
    if plain:
        cfg = make_standalone_config(build_stock_mapping_config(result.plain.cfg))
        save_detector(result.plain, cfg, work_dir / 'plain')
    zoom = result.search.estimate.zoom
    write_training_config(work_dir / 'geoshift.py', job, zoom, str(checkpoint), frames.inputs)
    if not (work_dir / 'review' / 'annotations.json').exists():  # It may have been corrected.
        classes = job.base_detector.classes
        write_review_set(work_dir / 'review', result.pseudo_labels, classes, frames)
