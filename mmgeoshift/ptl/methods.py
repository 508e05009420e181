"""The values of ``ptl.method``. Each is a sequence of stages that ends with ``final``."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..structures.annotated_image import AnnotatedImage

if TYPE_CHECKING:  # The settings import METHODS.
    from .stages import StageRunner

# Table 1 of the supplement fine-tunes for 600 of 6,000 iterations.
_FINETUNE_FACTOR = 0.1


def _run_ptl(runner: StageRunner) -> None:
    job, settings = runner.job, runner.job.settings
    remaining = set(range(len(job.pool)))
    added: list[AnnotatedImage] = []
    for number in runner.progress.track(range(1, settings.rounds + 1), description='Rounds'):
        if not remaining:
            break
        stage = f'round_{number}'
        # Weights that the next round continues from gain nothing from a learning rate decay.
        runner.train_detector(stage, job.real, added, settings.round_share, settings.restart)
        selected = runner.select_images(stage, sorted(remaining), added)
        added += runner.translate_images(stage, selected, [*job.real, *added])
        remaining -= set(selected)
        if settings.restart:
            runner.detector.model.load_state_dict(job.initial_detector.model.state_dict())
    _train_final(runner, added)


def _train_final(runner: StageRunner, rendered: Sequence[AnnotatedImage]) -> None:
    real, factor = runner.job.real, runner.job.settings.pretrain_share
    if factor:
        runner.train_detector('pretraining', real, rendered, factor, lr_decay=False)
    runner.train_detector('final', real, [] if factor else rendered)


def _run_pretrain_finetune(runner: StageRunner) -> None:
    runner.train_detector('pretraining', [], runner.job.pool)
    runner.train_detector('final', runner.job.real, [], _FINETUNE_FACTOR)


def _run_naive_merge_transform(runner: StageRunner) -> None:
    translated = runner.translate_images('pool', range(len(runner.job.pool)), runner.job.real)
    runner.train_detector('final', runner.job.real, translated)


METHODS: dict[str, Callable[[StageRunner], None]] = {
    'whole_pool': lambda runner: _train_final(runner, runner.job.pool),
    'ptl': _run_ptl,
    'real_only': lambda runner: runner.train_detector('final', runner.job.real, []),
    'pretrain_finetune': _run_pretrain_finetune,
    'naive_merge': lambda runner: runner.train_detector('final', runner.job.real, runner.job.pool),
    'naive_merge_transform': _run_naive_merge_transform,
}
