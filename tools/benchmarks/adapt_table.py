"""Run `mmgeoshift adapt` and its references on the small tasks, and print Markdown tables.

Requires MMGEOSHIFT_DATA. Finished jobs are cached, so repeating the command resumes it.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from schedule import Job, exit_on_failure, run_graph
from small_tasks import ADAPT_MODES, TASKS, Benchmark, build_parser, format_scores, print_table

from mmgeoshift.evaluation.coco_metric import AveragePrecision

CAMERAS = ('fov', 'viewpoint', 'drone', 'highway', 'pole', 'aerial')
CASES = [f'{name}-{mode}' for name in TASKS for mode in ADAPT_MODES]
DEFAULT_CASES = [f'{name}-{mode}' for name in CAMERAS for mode in ADAPT_MODES]
DEFAULT_CASES += [f'fov_{name}-alone' for name in ('no_shift', 'retinanet', 'fcos', 'detr')]
THREE_SEED_CASES = ('fov-alone', 'highway-alone')
# The method of Benchmark that prepares each reference's checkpoint.
REFERENCES = dict(
    base='prepare_base_checkpoint',
    resize='prepare_base_checkpoint',
    mean_teacher='prepare_mean_teacher_checkpoint',
    ten_frames='prepare_few_labels_checkpoint',
    oracle='prepare_oracle_checkpoint',
)
# Up to the default budget of four times the pixels.
RESIZE_ZOOMS = (0.5, 0.5**0.5, 1.0, 2**0.5, 2.0)


@dataclass(frozen=True)
class BenchmarkJob:
    """A ``Job`` that computes one entry of the tables.

    Args:
        benchmark: The task and seed.
        name: ``'checkpoint'`` for the base detector, or one of ``ADAPT_MODES`` or ``REFERENCES``.
    """

    benchmark: Benchmark
    name: str

    def __str__(self) -> str:
        return f'{self.benchmark.task.name}-{self.name}, seed {self.benchmark.seed}'

    def get_dependencies(self) -> Sequence[Job]:
        """Depend on the base detector, through the first task that uses it."""
        if self.name == 'checkpoint':
            return ()
        task = next(t for t in TASKS.values() if t.base_name == self.benchmark.task.base_name)
        return [BenchmarkJob(replace(self.benchmark, task=task), 'checkpoint')]

    def get_priority(self) -> tuple[int, ...]:
        """Order by seed, and then by kind."""
        return self.benchmark.seed, ['checkpoint', *ADAPT_MODES, *REFERENCES].index(self.name)

    def run(self) -> Any:
        """Return the checkpoint, the summary of ``adapt``, or a reference's scores."""
        benchmark = self.benchmark
        if self.name in ADAPT_MODES:
            return json.loads((benchmark.run_adapt(self.name) / 'summary.json').read_text())
        if self.name == 'checkpoint':
            return benchmark.prepare_base_checkpoint()
        checkpoint = getattr(benchmark, REFERENCES[self.name])()
        # The labels choose the best resize, which favours this reference.
        zooms = RESIZE_ZOOMS if self.name == 'resize' else [1.0]
        return max(benchmark.evaluate_checkpoint(checkpoint, zoom) for zoom in zooms)


def _format_case(case: str, jobs: Sequence[BenchmarkJob]) -> list[Any]:
    summaries = [job.run() for job in jobs]
    scores = (
        format_scores([AveragePrecision(s['val_ap'][key], s['val_ap50'][key]) for s in summaries])
        for key in ('stock', 'student', 'adapted')
    )
    first = summaries[0]
    zooms = ', '.join(str(view['zoom']) for view in first['views'])
    return [case, len(jobs), *scores, zooms, first['pixels']['adapted'], first['minutes']]


def _is_applicable(reference: str, task_name: str) -> bool:
    """The trained references are defined for the six cameras."""
    return reference in ('base', 'resize') or task_name in CAMERAS


def main() -> None:
    """Run the selected cases and references, and print their tables."""
    parser = build_parser(__doc__)
    parser.add_argument('--cases', nargs='+', choices=CASES, default=DEFAULT_CASES, metavar='CASE')
    parser.add_argument('--references', nargs='*', choices=REFERENCES, default=list(REFERENCES))
    parser.add_argument(
        '--seeds',
        nargs='+',
        type=int,
        help=f'default: 0, and 0 1 2 for {" and ".join(THREE_SEED_CASES)}. References use 0',
    )
    args = parser.parse_args()
    cases = {}
    for case in args.cases:
        task_name, mode = case.split('-')
        seeds = args.seeds or range(3 if case in THREE_SEED_CASES else 1)
        benchmarks = [Benchmark(TASKS[task_name], args.work_dir, seed) for seed in seeds]
        cases[case] = [BenchmarkJob(benchmark, mode) for benchmark in benchmarks]
    task_names = dict.fromkeys(case.split('-')[0] for case in args.cases)
    references = {
        (task_name, name): BenchmarkJob(Benchmark(TASKS[task_name], args.work_dir), name)
        for task_name in task_names
        for name in args.references
        if _is_applicable(name, task_name)
    }
    jobs = [*(job for jobs in cases.values() for job in jobs), *references.values()]
    exit_on_failure(run_graph(jobs, args.jobs))

    header = ('case', 'seeds', 'base', 'student', 'adapted', 'zooms', 'pixels', 'minutes')
    print_table(header, [_format_case(case, jobs) for case, jobs in cases.items()])
    cells = {key: format_scores([job.run()]) for key, job in references.items()}
    rows = [[t, *(cells.get((t, name), '') for name in args.references)] for t in task_names]
    if cells:
        print()
        print_table(['task', *args.references], rows)


if __name__ == '__main__':
    main()
