"""Render scenes through two cameras, train on one, and adapt to the other."""

import io
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from mmengine.config import Config
from mmengine.runner import Runner
from rich.progress import Progress

from ..adaptation import Effort
from ..datasets.io.coco import read_coco
from ..datasets.io.images import load_image
from ..datasets.synthetic.scenes import write_rendered_split
from ..engine.hooks.progress_hook import ProgressHook
from ..evaluation.detector_evaluation import Evaluation, evaluate_detectors
from ..evaluation.frame_comparison import compare_frames
from ..geometry import PinholeCamera
from ..inference import load_detector
from ..structures.annotated_image import AnnotatedImage
from ..utils.paths import config_path
from ..utils.progress import open_progress
from ..utils.work_dir import check_empty_directory
from ..visualization.before_after import save_before_after
from ..visualization.comparison import Panel, save_comparison
from .adapt import adapt

SOURCE_CAMERA = PinholeCamera(320, 128, fov=50)
TARGET_CAMERA = PinholeCamera(640, 256, fov=90)
_SCORE_THR = 0.5
_HEADINGS = ('Old camera', 'New camera', 'New camera, student', 'New camera, student and views')


@dataclass(frozen=True)
class DemoResult:
    """The demo's AP50 scores, from 0 to 100 on held-out rendered scenes, and its output files.

    Args:
        source_ap50: The base detector on the source camera.
        before_ap50: The base detector on the target camera.
        student_ap50: The student on the target camera, at the base detector's latency.
        after_ap50: The student behind its views on the target camera.
        comparison_image: The path of the image that compares their detections.
        report: The path of ``adapt``'s report.
        preview_image: The path of a small image of one frame, before and after.
    """

    source_ap50: float
    before_ap50: float
    student_ap50: float
    after_ap50: float
    comparison_image: Path
    report: Path
    preview_image: Path


def run_demo(work_dir: str | Path | None = None, seed: int = 0, quick: bool = False) -> DemoResult:
    """Train a small detector on rendered data, and run ``adapt`` on it.

    Args:
        work_dir: A new or empty directory. Defaults to a new one under ``work_dirs``.
        seed: The random seed of training. The scenes do not depend on it.
        quick: Whether to use only a few images and iterations, to check an installation.

    Returns:
        The scores and the output paths.
    """
    work_dir = check_empty_directory(work_dir or time.strftime('work_dirs/demo_%Y%m%d_%H%M%S'))
    data_root, adapt_dir = work_dir.resolve() / 'data', work_dir / 'adapt'
    with open_progress() as progress:
        _render_splits(data_root, 4 if quick else 200, progress)
        base_files = _train_base_detector(work_dir / 'source', data_root, seed, quick, progress)
    adapt(
        *base_files,
        data_root / 'target_train',
        adapt_dir,
        seed=seed,
        effort=Effort(frames=4, steps=3) if quick else Effort(steps=450),
    )

    with open_progress() as progress:
        base = load_detector(*base_files)
        student = load_detector(base_files[0], adapt_dir / 'student.pth')
        adapted = load_detector(adapt_dir / 'adapted.py', adapt_dir / 'adapted.pth')
        source_set, target_set = (
            read_coco(data_root / f'{split}.json', data_root / split, base.classes)
            for split in ('source_val', 'target_val')
        )
        evaluations = [
            *evaluate_detectors([base], source_set, [0], load_image, progress),
            *evaluate_detectors([base, student, adapted], target_set, [0], load_image, progress),
        ]
    scores = [evaluation.describe_accuracy(base.classes)['ap50'] for evaluation in evaluations]
    titles = [f'{name}: AP50 {score}' for name, score in zip(_HEADINGS, scores, strict=True)]
    panels = map(_build_panels, [source_set, *[target_set] * 3], evaluations, strict=True)
    image_path, preview_path = work_dir / 'before_after.png', work_dir / 'preview.jpg'
    title = f'Rendered scenes. Boxes that score above {_SCORE_THR}.'
    save_comparison(image_path, title, dict(zip(titles, panels, strict=True)))

    frames = compare_frames(evaluations[1], evaluations[2], has_labels=True)
    changed = [frame for frame in frames if frame.improvement] or frames
    frame = changed[len(changed) // 2]  # The median, so that the picture is typical.
    source, before, student_ap50, after = scores
    captions = f'Before: AP50 {before}', f'After adapt, without labels: AP50 {student_ap50}'
    save_before_after(preview_path, load_image(target_set[frame.index]), frame, captions)
    report = adapt_dir / 'report.html'
    return DemoResult(source, before, student_ap50, after, image_path, report, preview_path)


def _render_splits(data_root: Path, num_scenes: int, progress: Progress) -> None:
    # The validation splits share their scenes. The training splits are disjoint.
    splits = (
        ('source_val', SOURCE_CAMERA, range(num_scenes)),
        ('target_val', TARGET_CAMERA, range(num_scenes)),
        ('source_train', SOURCE_CAMERA, range(num_scenes, 3 * num_scenes)),
        ('target_train', TARGET_CAMERA, range(3 * num_scenes, 4 * num_scenes)),
    )
    for name, camera, seeds in progress.track(splits, description='Rendering the scenes'):
        write_rendered_split(data_root / name, camera, seeds, labelled=name != 'target_train')


def _train_base_detector(
    work_dir: Path, data_root: Path, seed: int, quick: bool, progress: Progress
) -> tuple[Path, Path]:
    """Train on the source camera, and return the config and checkpoint paths."""
    cfg = Config.fromfile(config_path('demo/demo_source.py'))
    cfg.update(work_dir=str(work_dir), log_level='ERROR', randomness=dict(seed=seed))
    cfg.train_dataloader.dataset.data_root = cfg.test_dataloader.dataset.data_root = str(data_root)
    cfg.test_evaluator.ann_file = str(data_root / 'target_val.json')
    if quick:
        cfg.train_cfg.max_iters = 3
    with redirect_stdout(io.StringIO()):  # pycocotools prints while loading.
        runner = Runner.from_cfg(cfg)
        runner.register_hook(ProgressHook(progress, 'Training on the old camera'))
        runner.train()
    return work_dir / 'demo_source.py', work_dir / f'iter_{runner.iter}.pth'


def _build_panels(samples: Sequence[AnnotatedImage], evaluation: Evaluation) -> list[Panel]:
    """Return the first four frames with their detections."""
    return [
        (load_image(sample), boxes.bboxes[boxes.scores > _SCORE_THR].numpy())
        for sample, boxes in zip(samples[:4], evaluation.detections, strict=False)
    ]
