"""Run PTL, its baselines and its controls on the small task, and print a Markdown table.

Requires MMGEOSHIFT_DATA. Finished jobs are cached, so repeating the command resumes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from schedule import Job, exit_on_failure, run_graph
from small_tasks import build_parser, print_table

from mmgeoshift import config_path
from mmgeoshift.apis import ptl

# The default method trains for four times the config's schedule. The baselines match that.
_EQUAL_ITERS = {'train_cfg.max_iters': 2000}
# For each row, the suffix of its config after configs/small/ptl_20shot, and its overrides.
ROWS: dict[str, tuple[str, dict[str, Any]]] = dict(
    default=('', {}),
    published=('_published', {}),
    real_only=('', {'ptl.method': 'real_only', **_EQUAL_ITERS}),
    rounds=('', {'ptl.method': 'ptl', 'ptl.pretrain_share': 2}),
    published_random=('_published', {'ptl.selection.strategy': 'random'}),
    published_no_gan=('_published', {'ptl.translation': None}),
    pretrain_finetune=('_published', {'ptl.method': 'pretrain_finetune', **_EQUAL_ITERS}),
    naive_merge=('_published', {'ptl.method': 'naive_merge', **_EQUAL_ITERS}),
    naive_merge_transform=(
        '_published',
        {'ptl.method': 'naive_merge_transform', 'ptl.translation.epochs': 4, **_EQUAL_ITERS},
    ),
)


@dataclass(frozen=True)
class PTLJob:
    """A ``Job`` that runs ``ptl`` for one row and seed.

    Args:
        row: A key of ``ROWS``.
        shots: The number of real images.
        seed: The random seed, which also selects the real images.
        work_dir: The parent of the run's work directory.
    """

    row: str
    shots: int
    seed: int
    work_dir: Path

    def get_dependencies(self) -> Sequence[Job]:
        """Depend on nothing."""
        return ()

    def get_priority(self) -> tuple[int, ...]:
        """Order by seed, and then by row."""
        return self.seed, list(ROWS).index(self.row)

    def run(self) -> dict[str, Any]:
        """Run ``ptl`` unless it has finished, and return its summary."""
        suffix, options = ROWS[self.row]
        return ptl(
            config_path(f'small/ptl_20shot{suffix}.py'),
            self.work_dir / f'ptl_{self.shots}shot_{self.row}_seed{self.seed}',
            seed=self.seed,
            cfg_options={'ptl.shots': self.shots, **options},
        )


def main() -> None:
    """Run the selected rows and print their table."""
    parser = build_parser(__doc__)
    parser.add_argument('--rows', nargs='+', choices=ROWS, default=list(ROWS))
    parser.add_argument('--shots', type=int, default=20)
    parser.add_argument(
        '--seeds', nargs='+', type=int, default=[0], help='each samples its own shots'
    )
    args = parser.parse_args()
    rows = {r: [PTLJob(r, args.shots, s, args.work_dir) for s in args.seeds] for r in args.rows}
    exit_on_failure(run_graph([job for jobs in rows.values() for job in jobs], args.jobs))
    table = []
    for row, jobs in rows.items():
        summaries = [job.run() for job in jobs]
        scores = ', '.join(str(summary['ap50']) for summary in summaries)
        minutes = mean(summary['minutes'] for summary in summaries)
        table.append([row, scores, summaries[0]['steps'], f'{minutes:.1f}'])
    print_table(['row', 'AP50 by seed', 'detector steps', 'minutes'], table)


if __name__ == '__main__':
    main()
