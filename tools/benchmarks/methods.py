"""The methods that methods_table.py compares, and the jobs that train and evaluate them."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from schedule import Job
from small_tasks import CLASS_NAMES, TASKS, Benchmark, make_fov_task

from mmgeoshift import config_path
from mmgeoshift.datasets.io.frame_source import FrameSource
from mmgeoshift.inference import load_detector
from mmgeoshift.inference.view_configs import build_resized_config
from mmgeoshift.utils.fileio import write_json

CROP_FOVS = {f'fov_{fov}': fov for fov in (70, 80)}
TABLE_TASKS = {
    **{name: TASKS[name] for name in CLASS_NAMES},
    **{name: make_fov_task(str(fov), '--crop', str(fov)) for name, fov in CROP_FOVS.items()},
}
# A recipe is the suffix of a config's name. Each maps to the recipe that initializes its weights.
PARENT_RECIPES = dict(
    aggregator='source',
    pit='source',
    wide='source',
    geoshift='aggregator',
    ours_h='aggregator',
    mean_teacher_pit='pit',
    adaptive_teacher='source',
    mean_teacher='source',
    oracle='source',
)
SOURCE_ONLY = ('source', 'aggregator', 'pit', 'wide')
_NUM_LATENCY_FRAMES = 10
# Job priorities, first to last. Evaluation precedes other training because it is short.
_BASE_TRAINING, _SHARED_WORK, _EVALUATION, _OTHER_TRAINING = range(4)


@dataclass(frozen=True)
class Method:
    """The training and test settings of a table row.

    Args:
        title: The name in the table.
        tasks: The names of the tasks to which it applies.
        recipe: The recipe that trains its weights, or from which ``adapt`` starts.
        test_config: The suffix of the test config's name. Defaults to ``recipe``.
        zoom: The factor applied to that config's test size.
        adapt_mode: The ``mode`` of ``Benchmark.run_adapt``, if the method is ``adapt``.
        num_seeds: The default number of seeds.
    """

    title: str
    tasks: tuple[str, ...]
    recipe: str
    test_config: str = ''
    zoom: float = 1.0
    adapt_mode: str = ''
    num_seeds: int = 1


_ALL, _PAPER, _FOV = tuple(CLASS_NAMES), ('fov', 'viewpoint'), ('fov', *CROP_FOVS)
METHODS = dict(
    source=Method('Source only', tuple(TABLE_TASKS), 'source', num_seeds=3),
    source_2x=Method('Source only, tested at 2x', _ALL, 'source', zoom=2),
    multi_scale=Method('Source only, multi-scale', _ALL, 'source', 'multi_scale'),
    wide=Method('Wide jitter + EMA', _ALL, 'wide'),
    wide_2x=Method('Wide jitter + EMA, tested at 2x', _ALL, 'wide', zoom=2),
    wide_multi_scale=Method('Wide jitter + EMA, multi-scale', _ALL, 'wide', 'multi_scale'),
    mean_teacher=Method('Mean Teacher', _PAPER, 'mean_teacher', num_seeds=3),
    adaptive_teacher=Method('Adaptive Teacher', _PAPER, 'adaptive_teacher'),
    pit=Method('PIT', _FOV, 'pit'),
    mean_teacher_pit=Method('Mean Teacher + PIT', ('fov',), 'mean_teacher_pit'),
    ours_h=Method("GeoShift, the paper's Ours-h", _FOV, 'ours_h'),
    geoshift=Method("GeoShift, the paper's recipe", _PAPER, 'geoshift'),
    adapt_alone=Method('`adapt`', _ALL, 'source', adapt_mode='alone', num_seeds=3),
    adapt_source=Method('`adapt --source`', _ALL, 'source', adapt_mode='source', num_seeds=3),
    oracle=Method('Oracle', _ALL, 'oracle', 'source'),
)


def _get_config(benchmark: Benchmark, suffix: str) -> str:
    return config_path(f'small/{benchmark.task.dataset}_{suffix}.py')


def _get_reprojection_jobs(benchmark: Benchmark, split: str) -> list[Job]:
    return (
        [ReprojectionJob(replace(benchmark, seed=0), split)] if benchmark.task.camera_args else []
    )


def _get_training_job(benchmark: Benchmark, recipe: str) -> TrainingJob:
    """Share each source-only recipe among the tasks of a dataset."""
    if recipe in SOURCE_ONLY:
        benchmark = replace(benchmark, task=TASKS[benchmark.task.dataset])
    return TrainingJob(benchmark, recipe)


@dataclass(frozen=True)
class ReprojectionJob:
    """A ``Job`` that re-projects a split to a task's target camera.

    Args:
        benchmark: The task, with seed 0.
        split: The name of the split.
    """

    benchmark: Benchmark
    split: str

    def __str__(self) -> str:
        return f'reproject {self.benchmark.task.name} {self.split}'

    def get_dependencies(self) -> Sequence[Job]:
        """Depend on nothing."""
        return ()

    def get_priority(self) -> tuple[int, ...]:
        """Run early, because many jobs depend on it."""
        return _SHARED_WORK, 0

    def run(self) -> object:
        """Write the split unless it exists."""
        return self.benchmark.prepare_split(self.split)


@dataclass(frozen=True)
class TrainingJob:
    """A ``Job`` that trains one recipe.

    Args:
        benchmark: The task and seed.
        recipe: ``'source'`` or a key of ``PARENT_RECIPES``.
    """

    benchmark: Benchmark
    recipe: str

    @property
    def parent(self) -> TrainingJob:
        """The job that trains the initial weights."""
        return _get_training_job(self.benchmark, PARENT_RECIPES[self.recipe])

    def __str__(self) -> str:
        return f'train {self.benchmark.task.name} {self.recipe}, seed {self.benchmark.seed}'

    def get_dependencies(self) -> Sequence[Job]:
        """Depend on the initial weights and the target split."""
        if self.recipe == 'source':
            return ()
        split = self.benchmark.task.target_split
        return [self.parent, *_get_reprojection_jobs(self.benchmark, split)]

    def get_priority(self) -> tuple[int, ...]:
        """Order base detectors first, then shared recipes, then the others."""
        if self.recipe == 'source':
            return _BASE_TRAINING, self.benchmark.seed
        tier = _SHARED_WORK if self.recipe in SOURCE_ONLY else _OTHER_TRAINING
        return tier, self.benchmark.seed, list(PARENT_RECIPES).index(self.recipe)

    def run(self) -> Path:
        """Train the checkpoint unless it exists, and return its path."""
        benchmark, task = self.benchmark, self.benchmark.task
        if self.recipe == 'source':
            return benchmark.prepare_base_checkpoint()
        if self.recipe == 'oracle':
            return benchmark.prepare_oracle_checkpoint()
        options = {}
        if self.recipe not in SOURCE_ONLY:
            _, image_dir = benchmark.prepare_split(task.target_split)
            options['target_dataloader.dataset.data_root'] = image_dir
        config = _get_config(benchmark, self.recipe)
        checkpoint = benchmark.seed_dir / f'{task.name}_{self.recipe}' / 'final.pth'
        return benchmark.train_checkpoint(config, checkpoint, self.parent.run(), options)

    def get_total_minutes(self) -> float:
        """Sum the training times of this recipe and its ancestors, except the base detector.

        Returns:
            The minutes, or NaN if a checkpoint has no ``minutes.json``.
        """
        if self.recipe == 'source':
            return 0.0
        file = self.run().with_name('minutes.json')
        minutes = json.loads(file.read_text()) if file.is_file() else math.nan
        return self.parent.get_total_minutes() + minutes


@dataclass(frozen=True)
class EvaluationJob:
    """A ``Job`` that evaluates one method, and writes its metrics to ``result_file``.

    Args:
        benchmark: The task and seed.
        name: A key of ``METHODS``.
    """

    benchmark: Benchmark
    name: str

    @property
    def method(self) -> Method:
        """The method's settings."""
        return METHODS[self.name]

    @property
    def result_file(self) -> Path:
        """The JSON file of the metrics."""
        name = f'{self.benchmark.task.name}-{self.name}-seed{self.benchmark.seed}.json'
        return self.benchmark.work_dir / 'results' / name

    def __str__(self) -> str:
        return f'evaluate {self.benchmark.task.name} {self.name}, seed {self.benchmark.seed}'

    def load_result(self) -> dict[str, Any]:
        """Read ``result_file``.

        Returns:
            ``ap50``, ``minutes``, ``config``, ``checkpoint`` and, once measured, ``latency_ms``.
            Empty if the job has not run.
        """
        return json.loads(self.result_file.read_text()) if self.result_file.is_file() else {}

    def get_dependencies(self) -> Sequence[Job]:
        """Depend on the weights and the validation split."""
        training = _get_training_job(self.benchmark, self.method.recipe)
        return [training, *_get_reprojection_jobs(self.benchmark, self.benchmark.task.val_split)]

    def get_priority(self) -> tuple[int, ...]:
        """Order ``adapt`` as training, and last if it has no source, since it is then short."""
        mode = self.method.adapt_mode
        if not mode:
            return _EVALUATION, self.benchmark.seed
        return _OTHER_TRAINING, self.benchmark.seed, 0 if mode == 'source' else len(PARENT_RECIPES)

    def run(self) -> None:
        """Evaluate the method and write ``result_file``."""
        self.result_file.parent.mkdir(parents=True, exist_ok=True)
        ap50, minutes, *files = self._run_adapt() if self.method.adapt_mode else self._run_test()
        config, checkpoint = (str(path.relative_to(self.benchmark.work_dir)) for path in files)
        result = dict(ap50=ap50, minutes=minutes, config=config, checkpoint=checkpoint)
        write_json(self.result_file, result)

    def measure_latency(self) -> None:
        """Time the detector on validation frames, and add ``latency_ms`` to ``result_file``."""
        result, benchmark = self.load_result(), self.benchmark
        detector = load_detector(
            *(benchmark.work_dir / result[k] for k in ('config', 'checkpoint'))
        )
        _, image_dir = benchmark.prepare_split(benchmark.task.val_split)
        images = [frame.image for frame in FrameSource(image_dir).sample(_NUM_LATENCY_FRAMES)]
        write_json(self.result_file, dict(result, latency_ms=detector.measure_latency(images)))

    def _run_adapt(self) -> tuple[float, float, Path, Path]:
        work_dir = self.benchmark.run_adapt(self.method.adapt_mode)
        summary = json.loads((work_dir / 'summary.json').read_text())
        files = (work_dir / 'adapted.py', work_dir / 'adapted.pth')
        return summary['val_ap50']['adapted'], summary['minutes'], *files

    def _run_test(self) -> tuple[float, float, Path, Path]:
        method, benchmark = self.method, self.benchmark
        training = _get_training_job(benchmark, method.recipe)
        options = {}
        if method.recipe == 'pit' and benchmark.task.name in CROP_FOVS:
            options['test_dataloader.dataset.pipeline.1.fov_x'] = CROP_FOVS[benchmark.task.name]
        config = _get_config(benchmark, method.test_config or method.recipe)
        checkpoint = training.run()
        detector = load_detector(config, checkpoint, cfg_options=options)
        if method.zoom != 1:
            detector = detector.rebuild(build_resized_config(detector.cfg, method.zoom))
        # measure_latency loads this flattened config, which includes the overrides.
        flattened = self.result_file.with_suffix('.py')
        detector.cfg.dump(flattened)
        ap50 = benchmark.evaluate_detector(detector).ap50
        return ap50, training.get_total_minutes(), flattened, checkpoint
