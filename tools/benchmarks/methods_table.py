"""Compare every baseline, the paper's recipe and `adapt`, and write a Markdown table.

Requires MMGEOSHIFT_DATA. Finished jobs are cached, so repeating the command resumes it.
"""

import argparse
import io
import math
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from statistics import mean, median, stdev

from methods import METHODS, TABLE_TASKS, EvaluationJob
from schedule import Job, exit_on_failure, run_graph
from small_tasks import Benchmark, build_parser, print_table

HEADER = ('task', 'method', 'AP50', 'seeds', 'minutes to adapt', 'latency, ms')


def parse_args(argv: Sequence[str] | None = None) -> argparse.Namespace:
    """Parse and validate the command line.

    Args:
        argv: The arguments. Defaults to ``sys.argv[1:]``.

    Returns:
        The options, with an absolute ``work_dir``.
    """
    parser = build_parser(__doc__)
    parser.add_argument('--tasks', nargs='+', choices=TABLE_TASKS, default=sorted(TABLE_TASKS))
    parser.add_argument('--methods', nargs='+', choices=METHODS, default=list(METHODS))
    parser.add_argument('--seeds', nargs='+', type=int, help="override every method's seeds")
    parser.add_argument(
        '--start-within',
        type=float,
        default=math.inf,
        metavar='MINUTES',
        help='start no job after this time; running jobs finish, and the table is written',
    )
    parser.add_argument('--report', action='store_true', help='only tabulate the cached results')
    parser.add_argument('--steps', type=int, help='limit each run to N iterations, in trialN/')
    args = parser.parse_args(argv)
    for name in ('jobs', 'steps'):
        if (value := getattr(args, name)) is not None and value < 1:
            parser.error(f'--{name} must be 1 or more, not {value}')
    args.work_dir = args.work_dir.absolute() / (f'trial{args.steps}' if args.steps else '')
    return args


def build_rows(args: argparse.Namespace) -> list[list[EvaluationJob]]:
    """Create the jobs of the table.

    Args:
        args: The result of ``parse_args``.

    Returns:
        For each applicable pair of task and method, one job per seed.
    """
    return [
        [
            EvaluationJob(Benchmark(TABLE_TASKS[task], args.work_dir, seed, args.steps), name)
            for seed in dict.fromkeys(args.seeds or range(METHODS[name].num_seeds))
        ]
        for task in dict.fromkeys(args.tasks)
        for name in dict.fromkeys(args.methods)
        if task in METHODS[name].tasks
    ]


def _format_row(row: Sequence[EvaluationJob]) -> list[object]:
    """Format the mean and standard deviation of AP50, and the median minutes and latency."""
    results = [job.load_result() for job in row]
    scores, *costs = (
        [result[key] for result in results if not math.isnan(result.get(key, math.nan))]
        for key in ('ap50', 'minutes', 'latency_ms')
    )
    score = f'{mean(scores):.1f}' if scores else 'not run'
    score += f' ± {stdev(scores):.1f}' if len(scores) > 1 else ''
    medians = (f'{median(values):.1f}' if values else '' for values in costs)
    return [row[0].benchmark.task.name, row[0].method.title, score, len(scores), *medians]


def _measure_latencies(jobs: Sequence[EvaluationJob]) -> list[EvaluationJob]:
    """Measure the missing latencies sequentially, and return the jobs that failed."""
    failed = []
    for job in jobs:
        if (result := job.load_result()) and 'latency_ms' not in result:
            try:
                with redirect_stdout(io.StringIO()):
                    job.measure_latency()
            except Exception:  # Report it at the end, and continue with the other rows.
                traceback.print_exc()
                failed.append(job)
    return failed


def main() -> None:
    """Run the missing jobs, and write and print the table."""
    args = parse_args()
    rows = build_rows(args)
    if not rows:
        sys.exit('error: none of these --methods applies to these --tasks')
    jobs = [job for row in rows for job in row]
    failed: list[Job] = []
    if not args.report:
        for data_root in {job.benchmark.data_root for job in jobs}:
            if not data_root.is_dir():
                sys.exit(f'error: {data_root}: no such task. Check MMGEOSHIFT_DATA')
        pending = [job for job in jobs if not job.load_result()]
        failed += run_graph(pending, args.jobs, 60 * args.start_within)
        failed += _measure_latencies(jobs)

    table_file = args.work_dir / 'methods_table.md'
    table_file.parent.mkdir(parents=True, exist_ok=True)
    with table_file.open('w', encoding='utf-8') as file, redirect_stdout(file):
        print_table(HEADER, [_format_row(row) for row in rows])
    print(table_file.read_text(encoding='utf-8'), end='', flush=True)
    exit_on_failure(failed)


if __name__ == '__main__':
    main()
