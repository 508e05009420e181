"""The small benchmark tasks, and their detectors, which are cached in a work directory."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from filelock import FileLock
from mmengine.config import Config
from mmengine.runner import Runner

from mmgeoshift import config_path
from mmgeoshift.apis import Effort, adapt
from mmgeoshift.datasets.io.coco import read_coco
from mmgeoshift.datasets.io.frame_sampling import sample_indices
from mmgeoshift.engine.optimizers.adam_sgd import enable_fused_adam
from mmgeoshift.evaluation.coco_metric import AveragePrecision, evaluate_detector
from mmgeoshift.inference import Predictor, load_detector
from mmgeoshift.inference.view_configs import build_resized_config
from mmgeoshift.utils.fileio import write_json

TOOLS_DIR = Path(__file__).resolve().parents[1]
CLASS_NAMES = dict(fov='car', viewpoint='person', drone='car')
BASE_ITERS = 900
ADAPT_MODES = ('alone', 'coco', 'source', 'labels')
_TRAIN_SPLIT_KEYS = (
    'train_dataloader.dataset.ann_file',
    'train_dataloader.dataset.data_prefix.img',
)


@dataclass(frozen=True)
class Task:
    """A base detector and the splits on which it is trained, adapted and evaluated.

    Args:
        name: The task's name in tables and output paths.
        dataset: A directory in ``$MMGEOSHIFT_DATA``.
        base_name: The base detector's directory. Tasks with the same one share the detector.
        config_name: The base detector's config in configs/small, without the suffix.
        source_split: The labelled split on which the base detector is trained.
        target_split: The split to which it is adapted.
        val_split: The split on which it is evaluated.
        camera_args: The options of cut_task.py that re-project the last two splits, if any.
    """

    name: str
    dataset: str
    base_name: str
    config_name: str
    source_split: str = 'source_train'
    target_split: str = 'target_train'
    val_split: str = 'target_val'
    camera_args: tuple[str, ...] = ()

    @property
    def class_name(self) -> str:
        """The class that is adapted and evaluated."""
        return CLASS_NAMES[self.dataset]


def make_fov_task(suffix: str, *camera_args: str) -> Task:
    """Derive a task from fov with another target camera.

    Args:
        suffix: The task is named ``fov_<suffix>``.
        *camera_args: The options of cut_task.py that define the camera.

    Returns:
        A task that shares fov's base detector.
    """
    return Task(f'fov_{suffix}', 'fov', 'fov_source', 'fov_source', camera_args=camera_args)


def _list_tasks() -> list[Task]:
    tasks = [Task(name, name, f'{name}_source', f'{name}_source') for name in CLASS_NAMES]
    for name in ('fov', 'viewpoint'):
        shared = (name, f'{name}_reversed', f'{name}_source', 'target_train')
        tasks.append(Task(f'{name}_reversed', *shared, 'source_train', 'source_val'))
        tasks.append(Task(f'{name}_no_shift', *shared))
        tasks.append(Task(f'{name}_detr', name, 'detr', 'coco_detr'))
    for name in ('highway', 'pole', 'aerial'):  # New cameras for fov's base detector.
        splits = (f'../{name}/target_train', f'../{name}/target_val')
        tasks.append(Task(name, 'fov', 'fov_source', 'fov_source', 'source_train', *splits))
    tasks += [make_fov_task('tilt', '--tilt', '25'), make_fov_task('fisheye', '--fisheye')]
    detectors = ('fov_retinanet', 'fov_fcos', 'fov_mobilenetv2', 'fov_native_source')
    return tasks + [Task(name, 'fov', name, name) for name in detectors]


TASKS = {task.name: task for task in _list_tasks()}


@dataclass(frozen=True)
class Benchmark:
    """One task at one seed. Each result is computed once and then read from ``work_dir``.

    Args:
        task: The task.
        work_dir: The cache directory, which several processes may share.
        seed: The random seed of training.
        steps: If set, limits every training run to this many iterations, as a smoke test.
    """

    task: Task
    work_dir: Path
    seed: int = 0
    steps: int | None = None

    def __post_init__(self) -> None:
        if 'MMGEOSHIFT_DATA' not in os.environ:
            sys.exit('error: set MMGEOSHIFT_DATA to the directory that contains the tasks')

    @property
    def seed_dir(self) -> Path:
        """The directory of the runs with this seed."""
        return self.work_dir.absolute() / (f'seed{self.seed}' if self.seed else '')

    @property
    def data_root(self) -> Path:
        """The directory of the dataset's splits."""
        return Path(os.environ['MMGEOSHIFT_DATA'], self.task.dataset).absolute()

    @property
    def config(self) -> str:
        """The path of the base detector's config."""
        return config_path(f'small/{self.task.config_name}.py')

    @property
    def source_paths(self) -> tuple[Path, Path]:
        """The annotation file and the image directory of the source split."""
        return _get_split_paths(self.data_root / self.task.source_split)

    def prepare_split(self, split: str) -> tuple[Path, Path]:
        """Re-project a split to the task's target camera, if it has ``camera_args``.

        Args:
            split: The name of the split.

        Returns:
            The annotation file and the image directory.
        """
        task, original = self.task, _get_split_paths(self.data_root / split)
        if not task.camera_args:
            return original
        ann_file, images = _get_split_paths(self.work_dir.absolute() / f'{task.name}_data' / split)
        options = ('--classes', task.class_name, '--fov', '90', *task.camera_args)

        def reproject() -> None:
            shutil.rmtree(images, ignore_errors=True)
            _run_tool('cut_task', *original, '--out', images, *options)

        return ensure_file(ann_file, reproject), images

    def prepare_base_checkpoint(self) -> Path:
        """Train the base detector on the source split, or convert the pretrained DETR.

        Returns:
            The checkpoint.
        """
        if self.task.base_name != 'detr':
            return self._train_supervised(self.task.base_name, self.source_paths, None)
        checkpoint = self.work_dir.absolute() / 'detr' / 'converted.pth'
        return ensure_file(checkpoint, lambda: _run_tool('convert_detr', checkpoint))

    def prepare_oracle_checkpoint(self) -> Path:
        """Fine-tune the base detector on the target's labels, with the same schedule.

        Returns:
            The checkpoint.
        """
        split, load_from = (
            self.prepare_split(self.task.target_split),
            self.prepare_base_checkpoint(),
        )
        return self._train_supervised(f'{self.task.name}_oracle', split, load_from)

    def prepare_few_labels(self) -> tuple[Path, Path]:
        """Write the true labels of ten evenly spaced target frames.

        Returns:
            The annotation file and the image directory.
        """
        ann_file, image_dir = self.prepare_split(self.task.target_split)
        subset_file = self.work_dir.absolute() / f'{self.task.name}_labels' / 'ten_frames.json'

        def write_subset() -> None:
            coco = json.loads(ann_file.read_text())
            images = [coco['images'][index] for index in sample_indices(len(coco['images']), 10)]
            image_ids = {image['id'] for image in images}
            annotations = [row for row in coco['annotations'] if row['image_id'] in image_ids]
            write_json(subset_file, dict(coco, images=images, annotations=annotations))

        return ensure_file(subset_file, write_subset), image_dir

    def prepare_few_labels_checkpoint(self) -> Path:
        """Fine-tune the base detector on ``prepare_few_labels`` alone, with the same schedule.

        Returns:
            The checkpoint.
        """
        name = f'{self.task.name}_ten_frames'
        return self._train_supervised(
            name, self.prepare_few_labels(), self.prepare_base_checkpoint()
        )

    def prepare_mean_teacher_checkpoint(self) -> Path:
        """Train the Mean Teacher baseline of a Faster R-CNN task.

        Returns:
            The checkpoint.
        """
        task = self.task
        dataset = 'viewpoint' if task.dataset == 'viewpoint' else 'fov'  # By class name.
        options = dict(zip(_TRAIN_SPLIT_KEYS, self.source_paths, strict=True))
        options['target_dataloader.dataset.data_root'] = self.prepare_split(task.target_split)[1]
        return self.train_checkpoint(
            config_path(f'small/{dataset}_mean_teacher.py'),
            self.seed_dir / f'{task.name}_plain_mean_teacher' / 'final.pth',
            self.prepare_base_checkpoint(),
            options,
        )

    def evaluate_checkpoint(self, checkpoint: Path, zoom: float = 1.0) -> AveragePrecision:
        """Evaluate weights in the base detector's config, and cache the scores.

        Args:
            checkpoint: The weights.
            zoom: The factor applied to the test size.

        Returns:
            AP and AP50 on the validation split.
        """
        score_file = checkpoint.with_name(f'ap_{self.task.name}_{zoom:.2f}.json')

        def write_score() -> None:
            detector = load_detector(self.config, checkpoint)
            detector = detector.rebuild(build_resized_config(detector.cfg, zoom))
            write_json(score_file, self.evaluate_detector(detector))

        return AveragePrecision(*json.loads(ensure_file(score_file, write_score).read_text()))

    def evaluate_detector(self, detector: Predictor) -> AveragePrecision:
        """Evaluate a detector on the validation split.

        Args:
            detector: A detector that has the task's class.

        Returns:
            AP and AP50 of that class.
        """
        samples = read_coco(*self.prepare_split(self.task.val_split), detector.classes)
        return evaluate_detector(detector, samples, [detector.classes.index(self.task.class_name)])

    def run_adapt(self, mode: str) -> Path:
        """Run ``adapt`` on the base detector, or resume it.

        Args:
            mode: What it is given besides the frames: one of ``ADAPT_MODES``.

        Returns:
            The work directory of the run.
        """
        task, work_dir = self.task, self.seed_dir / f'adapt_{self.task.name}-{mode}'

        def run() -> None:
            options: dict[str, Any] = dict(teacher='coco') if mode == 'coco' else {}
            options['val'], options['val_images'] = self.prepare_split(task.val_split)
            if mode == 'source':
                options['source'], options['source_images'] = self.source_paths
            if mode == 'labels':
                options['labels'], options['labels_images'] = self.prepare_few_labels()
            adapt(
                self.config,
                self.prepare_base_checkpoint(),
                self.prepare_split(task.target_split)[1],
                work_dir,
                classes=[task.class_name],
                seed=self.seed,
                effort=Effort(self.steps, self.steps, self.steps) if self.steps else None,
                **options,
            )

        return ensure_file(work_dir / 'summary.json', run).parent

    def train_checkpoint(
        self, config: str, checkpoint: Path, load_from: Path | None, cfg_options: Mapping[str, Any]
    ) -> Path:
        """Train without validation, and save only the final weights.

        Args:
            config: The config file.
            checkpoint: The output file. If it exists, nothing is trained.
            load_from: The initial weights, if any.
            cfg_options: Overrides of config values, by dotted key.

        Returns:
            ``checkpoint``.
        """
        options = {
            'randomness.seed': self.seed,
            'default_hooks.checkpoint.interval': -1,
            'default_hooks.checkpoint.filename_tmpl': checkpoint.name,
            'default_hooks.checkpoint.save_optimizer': False,
            **dict.fromkeys(('val_cfg', 'val_dataloader', 'val_evaluator')),
            **cfg_options,
        }
        if load_from:
            options |= {'load_from': load_from, 'model.backbone.init_cfg': None}
        if self.steps:
            options |= {'train_cfg.max_iters': self.steps, 'param_scheduler': None}
            if 'homography_only_iters' in str(Config.fromfile(config).get('custom_hooks')):
                options['custom_hooks.0.homography_only_iters'] = self.steps // 2
        return ensure_file(checkpoint, lambda: train_config(config, checkpoint.parent, options))

    def _train_supervised(self, name: str, split: Sequence[Path], load_from: Path | None) -> Path:
        checkpoint = self.seed_dir / name / f'iter_{self.steps or BASE_ITERS}.pth'
        options = dict(zip(_TRAIN_SPLIT_KEYS, split, strict=True))
        return self.train_checkpoint(self.config, checkpoint, load_from, options)


def ensure_file(path: Path, create: Callable[[], object]) -> Path:
    """Create a file unless it exists, waiting for any other process that is creating it.

    Args:
        path: The file.
        create: Writes the file.

    Returns:
        ``path``.
    """
    # The lock is outside the file's directory, which `create` may require to be empty.
    with FileLock(path.parent.with_name(f'.{path.parent.name}.{path.name}.lock')):
        if not path.is_file():
            create()
    return path


def train_config(config: str, work_dir: Path, cfg_options: Mapping[str, Any]) -> None:
    """Train in this process, and write the wall time to ``minutes.json``.

    The time therefore excludes the imports, as that of ``adapt`` does.

    Args:
        config: The config file.
        work_dir: The output directory.
        cfg_options: Overrides of config values, by dotted key.
    """
    start_time = time.monotonic()
    cfg = Config.fromfile(config)
    cfg.merge_from_dict({k: str(v) if isinstance(v, Path) else v for k, v in cfg_options.items()})
    cfg.work_dir = str(work_dir)
    cfg.default_hooks.fast_layers = dict(type='FastLayers', precision='auto')
    cfg.optim_wrapper = enable_fused_adam(cfg.optim_wrapper)
    # mmengine reuses the logger and the visualizer of an earlier run with the same name.
    cfg.experiment_name = cfg.visualizer.name = uuid.uuid4().hex
    Runner.from_cfg(cfg).train()
    write_json(work_dir / 'minutes.json', (time.monotonic() - start_time) / 60)


def build_parser(description: str | None) -> argparse.ArgumentParser:
    """Create a parser with the options that the benchmark scripts share.

    Args:
        description: The script's help text.

    Returns:
        A parser with ``--work-dir`` and ``--jobs``.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs'))
    parser.add_argument('--jobs', type=int, default=1, help='the number of concurrent runs')
    return parser


def format_scores(scores: Sequence[AveragePrecision]) -> str:
    """Format as AP50 / AP, with the standard deviation of AP50 over several seeds."""
    aps, ap50s = zip(*scores, strict=True)
    spread = f' ± {stdev(ap50s):.1f}' if len(scores) > 1 else ''
    return f'{fmean(ap50s):.1f}{spread} / {fmean(aps):.1f}'


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print a Markdown table.

    Args:
        header: The column names.
        rows: The cells of each row.
    """
    for cells in (header, ['---'] * len(header), *rows):
        print(f'| {" | ".join(map(str, cells))} |')


def _get_split_paths(image_dir: Path) -> tuple[Path, Path]:
    return image_dir.with_suffix('.json'), image_dir


def _run_tool(name: str, *argv: str | Path) -> None:
    subprocess.run([sys.executable, TOOLS_DIR / f'{name}.py', *argv], check=True)
