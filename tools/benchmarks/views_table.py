"""Train the recommended `mim train` recipe, its ablations and its zoo, and print a Markdown table.

Requires MMGEOSHIFT_DATA. Finished jobs are cached, so repeating the command resumes it.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from mmengine.config import Config
from schedule import Job, exit_on_failure, run_graph
from small_tasks import TASKS, Benchmark, build_parser, ensure_file, format_scores, print_table

from mmgeoshift import config_path
from mmgeoshift.adaptation.effort import count_flops
from mmgeoshift.datasets.io.frame_source import FrameSource
from mmgeoshift.evaluation.coco_metric import AveragePrecision
from mmgeoshift.inference import Predictor, load_detector
from mmgeoshift.utils.fileio import write_json

_NECK, _HOOK = 'model.homography_neck', 'custom_hooks.0'
_FIXED_VIEWS = {'optim_wrapper.optimizer.adam_lr': 0.0}
_LATENCY_FRAME_COUNT = 10


@dataclass(frozen=True)
class Row:
    """A config that is trained from the task's base detector.

    Args:
        config: Its name in configs/small, or None for the base detector itself.
        options: Overrides of its values, by dotted key.
        task: A key of ``TASKS``.
        parent: The row whose weights it starts from, in place of the base detector.
    """

    config: str | None
    options: Mapping[str, Any] = field(default_factory=dict)
    task: str = 'fov'
    parent: str | None = None


_SEARCHED_H = {'model.trainable': 'homographies', 'train_cfg.max_iters': 200}
_SEARCHED_START = _SEARCHED_H | _FIXED_VIEWS | {'train_cfg.max_iters': 21}
ROWS = dict(
    source=Row(None),
    views=Row('fov_views'),
    no_neck=Row('fov_views_no_neck'),
    fixed_views=Row('fov_views', _FIXED_VIEWS),
    one_view=Row('fov_views', {f'{_NECK}.num_homographies': 1}),
    stock_pixels=Row('fov_views', {f'{_NECK}.num_homographies': 1, f'{_NECK}.budget': 1}),
    no_search=Row('fov_views', {f'{_NECK}.init': 'identity', f'{_NECK}.num_homographies': 1}),
    no_source_zoom=Row('fov_views', {f'{_HOOK}.source_zoom_range': None}),
    hard_labels=Row('fov_views', {f'{_HOOK}.score_thr': 0.6}),
    no_regression=Row('fov_views', {f'{_HOOK}.target_losses': ['cls']}),
    h_identity=Row('fov_views_h'),
    h_searched_start=Row('fov_views', _SEARCHED_START),
    h_searched=Row('fov_views', _SEARCHED_H),
    viewpoint_source=Row(None, task='viewpoint'),
    viewpoint_views=Row('viewpoint_views', task='viewpoint'),
    retinanet_source=Row(None, task='fov_retinanet'),
    retinanet_views=Row('fov_retinanet_views', task='fov_retinanet'),
    mobilenetv2_source=Row(None, task='fov_mobilenetv2'),
    mobilenetv2_views=Row('fov_mobilenetv2_views', task='fov_mobilenetv2'),
    native_source=Row(None, task='fov_native_source'),
    native_aggregator=Row('fov_native_aggregator', task='fov_native_source'),
    native_geoshift=Row('fov_native_geoshift', {}, 'fov_native_source', 'native_aggregator'),
)


@dataclass(frozen=True)
class RowJob:
    """A ``Job`` that trains and evaluates one row. Every seed starts from seed 0's base detector.

    Args:
        name: A key of ``ROWS``.
        work_dir: The cache directory.
        seed: The random seed.
    """

    name: str
    work_dir: Path
    seed: int

    def __str__(self) -> str:
        return f'{self.name}, seed {self.seed}'

    @property
    def benchmark(self) -> Benchmark:
        """The row's task at this seed."""
        return Benchmark(TASKS[ROWS[self.name].task], self.work_dir, self.seed)

    def get_dependencies(self) -> Sequence[Job]:
        """Depend on nothing: a job that needs another's checkpoint waits for its lock."""
        return ()

    def get_priority(self) -> tuple[int, ...]:
        """Order by seed, and then by row."""
        return self.seed, list(ROWS).index(self.name)

    def prepare_checkpoint(self) -> Path:
        """Train the row's weights unless they exist, and return their path."""
        row, benchmark = ROWS[self.name], self.benchmark
        start = Benchmark(benchmark.task, self.work_dir).prepare_base_checkpoint()
        if row.parent:
            start = RowJob(row.parent, self.work_dir, self.seed).prepare_checkpoint()
        if row.config is None:
            return start
        checkpoint = benchmark.seed_dir / f'views_{self.name}' / 'final.pth'
        return benchmark.train_checkpoint(self._get_config(), checkpoint, start, row.options)

    def load_detector(self) -> Predictor:
        """Load the trained detector."""
        options = dict(ROWS[self.name].options)
        if 'detector_type' in Config.fromfile(self._get_config()).model:
            options['model.fast_layers'] = False  # As the base detector, and for the FLOP count.
        return load_detector(self._get_config(), self.prepare_checkpoint(), cfg_options=options)

    def run(self) -> AveragePrecision:
        """Return the cached or new scores on the validation split."""
        score_file = self.prepare_checkpoint().with_name(f'ap_{self.name}.json')

        def write_score() -> None:
            write_json(score_file, self.benchmark.evaluate_detector(self.load_detector()))

        return AveragePrecision(*json.loads(ensure_file(score_file, write_score).read_text()))

    def _get_config(self) -> str:
        name = ROWS[self.name].config
        return config_path(f'small/{name}.py') if name else self.benchmark.config


def _format_row(jobs: Sequence[RowJob]) -> list[object]:
    """The homographies, FLOPs and latency are those of the first seed."""
    benchmark, detector = jobs[0].benchmark, jobs[0].load_detector()
    _, image_dir = benchmark.prepare_split(benchmark.task.val_split)
    images = [frame.image for frame in FrameSource(image_dir).sample(_LATENCY_FRAME_COUNT)]
    neck = getattr(detector.model, 'homography_neck', None)
    scales = [f'{sx:.2f} x {sy:.2f}' for sx, sy, *_ in neck.homographies.tolist()] if neck else []
    files = [job.prepare_checkpoint().with_name('minutes.json') for job in jobs]
    minutes = fmean(json.loads(file.read_text()) if file.is_file() else math.nan for file in files)
    costs = count_flops(detector, images[0]) / 1e9, detector.measure_latency(images), minutes
    scores = format_scores([job.run() for job in jobs])
    return [
        jobs[0].name,
        len(jobs),
        scores,
        ', '.join(scales),
        *map(round, costs, [1] * 3, strict=True),
    ]


def main() -> None:
    """Run the selected rows, and print their table."""
    parser = build_parser(__doc__)
    parser.add_argument('--rows', nargs='+', choices=ROWS, default=list(ROWS))
    parser.add_argument('--seeds', nargs='+', type=int, default=[0, 1, 2])
    args = parser.parse_args()
    rows = [
        [RowJob(name, args.work_dir, seed) for seed in (args.seeds if ROWS[name].config else [0])]
        for name in args.rows
    ]
    exit_on_failure(run_graph([job for row in rows for job in row], args.jobs))
    header = ('row', 'seeds', 'AP50 / AP', 'sx x sy', 'GFLOPs', 'latency, ms', 'minutes')
    print_table(header, list(map(_format_row, rows)))


if __name__ == '__main__':
    main()
