"""Run the stages of a PTL method. Each step stores its result, and is skipped once it has one."""

import json
import math
import shutil
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor, nn

from ..compat.checkpoints import load_from_local
from ..datasets.io.images import load_image, write_image
from ..engine.hooks.exact_resume_hook import set_global_seeds
from ..engine.hooks.progress_hook import ProgressHook
from ..evaluation.coco_metric import evaluate_detector
from ..structures.annotated_image import AnnotatedImage
from ..utils.dist_utils import map_across_ranks, run_on_main_rank
from ..utils.fileio import write_checkpoint, write_json
from .crops import paste_translations
from .cyclegan import CycleGAN
from .gap import compute_gaps, fit_class_gaussians, rescale_long_side
from .job import PTLJob
from .selection import select_indices
from .training import build_train_config, get_warmup_schedulers, train_model
from .translation import CropPairDataset, train_gan

Record = dict[str, Any]


class StageRunner:
    """Run the steps of each stage, such as ``round_1``, in a subdirectory of that name.

    Stage and step names are file names and determine the seeds, so they are part of the format.

    Args:
        job: The run's inputs.
        work_dir: The run's work directory.
        progress: Progress display.

    Attributes:
        detector: The detector, with the weights of the last stage that trained it.
        records: The result and duration of each finished step, by stage and step name.
    """

    def __init__(self, job: PTLJob, work_dir: Path, progress: Progress) -> None:
        self.job: PTLJob = job
        self.work_dir, self.progress = work_dir, progress
        self.detector = job.initial_detector.build_fast_copy()
        self.records: dict[str, dict[str, Record]] = {}
        self._gan: CycleGAN | None = None

    def train_detector(
        self,
        stage: str,
        real: Sequence[AnnotatedImage],
        rendered: Sequence[AnnotatedImage],
        schedule_factor: float = 1,
        lr_decay: bool = True,
    ) -> None:
        """Train ``self.detector``, and evaluate it if the job has a validation set.

        Args:
            stage: Stage name.
            real: Real training images.
            rendered: Synthetic training images.
            schedule_factor: Length of the training relative to the config's schedule.
            lr_decay: If false, only the schedule's warm-up is kept.
        """
        detector, val = self.detector, self.job.val
        cfg = build_train_config(self.job, real, rendered, self.work_dir / stage)
        if not lr_decay:
            cfg.param_scheduler = get_warmup_schedulers(cfg.get('param_scheduler'))

        def run_training(temp_dir: Path, seed: int) -> Record:
            hook = ProgressHook(self.progress, _format_title(stage, 'training the detector'))
            steps = train_model(detector.model, cfg, schedule_factor, temp_dir, seed, hook)
            return dict(real=len(real), rendered=len(rendered), steps=steps)

        def run_evaluation(*_: Any) -> Record:
            labels, title = range(len(detector.classes)), _format_title(stage, 'evaluating')
            ap = evaluate_detector(detector, val, labels, self.progress, title, self.job.load_image)
            return dict(ap50=round(ap.ap50, 1))

        self._run_step(stage, 'detector', run_training, detector.model)
        if val:
            self._run_step(stage, 'score', run_evaluation)

    def select_images(
        self, stage: str, remaining: Sequence[int], added: Sequence[AnnotatedImage]
    ) -> list[int]:
        """Sample pool images by their gap from the current training set.

        Args:
            stage: Stage name.
            remaining: Indices of the pool images that no round has selected.
            added: The images that earlier rounds added to the real ones.

        Returns:
            At most ``ptl.per_round`` of ``remaining``.
        """
        settings = self.job.settings

        def run_selection(temp_dir: Path, seed: int) -> Record:
            rng, selection = np.random.default_rng(seed), settings.selection
            max_count = settings.gap.candidates and settings.gap.candidates * settings.per_round
            candidates = sorted(rng.permutation(remaining)[:max_count].tolist())
            gaps = [] if selection.strategy == 'random' else self._compute_gaps(candidates, added)
            values = np.array(gaps or [0.0] * len(candidates))
            indices = select_indices(values, settings.per_round, selection, rng)
            return dict(
                candidates=candidates,
                gaps=[gap if math.isfinite(gap) else None for gap in gaps],
                chosen=[candidates[index] for index in indices],
            )

        return self._run_step(stage, 'selection', run_selection)['chosen']

    def _compute_gaps(self, indices: Sequence[int], added: Sequence[AnnotatedImage]) -> list[float]:
        job, model, settings = self.job, self.detector.model, self.job.settings.gap
        pipeline = job.initial_detector.pipeline
        samples = [(image, pipeline.get_resized_size(image.size)) for image in job.real]
        samples += [(image, rescale_long_side(image.size, max(settings.scales))) for image in added]
        gaussians = fit_class_gaussians(model, samples, job.load_image, self.progress)
        candidates = [job.pool[index] for index in indices]
        return compute_gaps(model, gaussians, candidates, job.load_image, settings, self.progress)

    def translate_images(
        self, stage: str, indices: Sequence[int], real: Sequence[AnnotatedImage]
    ) -> list[AnnotatedImage]:
        """Train a CycleGAN, and translate the objects of pool images with it.

        Args:
            stage: Stage name.
            indices: Indices of the pool images.
            real: Images of the GAN's target domain.

        Returns:
            The translated images, or the original ones if ``ptl.translation`` is None.
        """
        pool, settings, device = self.job.pool, self.job.settings.translation, self.detector.device
        originals: list[AnnotatedImage] = [pool[index] for index in indices]
        if settings is None:
            return originals
        warm_epochs = self._gan and settings.warm_epochs
        if self._gan is None or not warm_epochs:
            set_global_seeds(self._derive_seed(stage))
            self._gan = CycleGAN(settings.size, settings.channels, settings.blocks).to(device)
        gan, epochs = self._gan, warm_epochs or settings.epochs

        def run_training(temp_dir: Path, seed: int) -> Record:
            dataset = CropPairDataset(originals, real, settings.size)
            hook = ProgressHook(self.progress, _format_title(stage, 'training the GAN'))
            steps = train_gan(gan, dataset, settings, epochs, temp_dir, seed, hook)
            return dict(steps=steps, lr=settings.lr)

        @torch.no_grad()
        def translate_crops(crops: Tensor) -> Tensor:
            return gan.to_real(crops.to(device)).cpu()

        def translate_image(index: int) -> None:
            image, boxes, mask = load_image(pool[index]), pool[index].boxes, pool[index].load_mask()
            translated = paste_translations(image, boxes, mask, translate_crops, settings.size)
            write_image(self.get_translated_path(stage, index), translated)

        def run_translation(*_: Any) -> Record:
            title = _format_title(stage, 'translating')
            return dict(count=len(map_across_ranks(translate_image, indices, self.progress, title)))

        self._run_step(stage, 'gan', run_training, gan)
        self._run_step(stage, 'images', run_translation)
        return [replace(pool[i], path=str(self.get_translated_path(stage, i))) for i in indices]

    def get_translated_path(self, stage: str, index: int) -> Path:
        """Return the path of the translation of pool image ``index`` in ``stage``."""
        # Not by file_name, which may be absolute or contain '..'.
        return self.work_dir / stage / 'images' / f'{index}.png'

    def _derive_seed(self, name: str) -> int:
        return zlib.crc32(f'{self.job.seed} {name}'.encode())

    def _run_step(
        self,
        stage: str,
        step: str,
        function: Callable[[Path, int], Record],
        model: nn.Module | None = None,
    ) -> Record:
        """Call ``function`` unless the step has a record, then load its weights into ``model``."""
        path = self.work_dir / stage / f'{step}.json'
        checkpoint, temp_dir = path.with_suffix('.pth'), path.with_name(f'unfinished_{step}')

        def save_step(record: Record) -> Record:
            if model:
                write_checkpoint(checkpoint, dict(state_dict=model.state_dict()))
            write_json(path, record)
            return record

        def load_step() -> Record | None:
            is_finished = path.is_file() and (model is None or checkpoint.is_file())
            return json.loads(path.read_bytes()) if is_finished else None

        record = run_on_main_rank(load_step)
        if record is None:
            start, earlier_tasks = time.monotonic(), set(self.progress.task_ids)
            result = function(temp_dir, self._derive_seed(f'{stage} {step}'))
            result['minutes'] = (time.monotonic() - start) / 60
            record = run_on_main_rank(lambda: save_step(result))
            for task in set(self.progress.task_ids) - earlier_tasks:
                self.progress.remove_task(task)
        if model:
            model.load_state_dict(load_from_local(str(checkpoint), 'cpu')['state_dict'])
        run_on_main_rank(lambda: shutil.rmtree(temp_dir, ignore_errors=True))
        self.records.setdefault(stage, {})[step] = record
        return record


def _format_title(stage: str, activity: str) -> str:
    return f'{stage.replace("_", " ").capitalize()}: {activity}'
