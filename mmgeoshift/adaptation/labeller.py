"""``adapt``'s view search and pseudo-labels, as the teacher of a ``mim train`` run."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import torch
from mmdet.registry import TASK_UTILS
from mmengine.config import Config, ConfigDict
from mmengine.dataset import pseudo_collate
from mmengine.runner import Runner

from ..datasets.crops import CropDataset, CropSource
from ..datasets.io.frame import Frame
from ..datasets.io.frame_loader import split_pipeline
from ..datasets.io.frame_source import FrameSource
from ..geometry import IDENTITY
from ..inference import Predictor
from ..models import GeoShiftDetector
from ..models.utils.checks import has_mask_head
from ..structures.annotated_image import AnnotatedImage
from ..utils.config_utils import get_inner_dataset, has_flip
from ..utils.dist_utils import run_on_main_rank, unwrap_model
from ..utils.errors import GeoShiftError
from ..utils.progress import open_progress
from .effort import estimate_effort, get_crop_size, sample_frames
from .external_teacher import load_teacher
from .job import AdaptationJob
from .pipeline import AdaptationPipeline

_WRAPPER_KEYS = ('homography_neck', 'precision', 'trainable', 'recompute', 'fast_layers')
_SAVED_FIELDS = ('boxes', 'labels', 'scores', 'hard_negatives')


@TASK_UTILS.register_module()
class MultiViewLabeller:
    """Label the target once, with the initial weights behind searched views.

    Args:
        teacher: ``'coco'`` or another detector's config, whose boxes are fused with those.
        teacher_checkpoint: The checkpoint of that config.
        teacher_classes: Entries ``CLASS=TEACHER_CLASS,...`` for classes whose names differ.
    """

    def __init__(
        self,
        teacher: str | None = None,
        teacher_checkpoint: str | None = None,
        teacher_classes: Sequence[str] | None = None,
    ) -> None:
        self._teacher_args = (teacher, teacher_checkpoint, teacher_classes)
        self._state: Mapping[str, Any] = {}

    def state_dict(self) -> Mapping[str, Any]:
        """Return the search's result and the pseudo-labels, which a resumed run reuses."""
        return self._state

    def get_homographies(self, view_count: int) -> torch.Tensor:
        """Return ``list_octave_views`` of the searched zoom, with shape (view_count, 4)."""
        return torch.tensor(list_octave_views(self._state['zoom'], view_count))

    def iterate_batches(
        self, runner: Runner, loader_cfg: ConfigDict, state: Mapping[str, Any] | None
    ) -> Iterator[dict[str, Any]]:
        """Label the target frames, unless ``state`` has their labels.

        Args:
            runner: A runner whose model has its initial or resumed weights.
            loader_cfg: The target dataloader's config, of which ``batch_size`` and
                ``dataset.data_root`` are used. The latter may also be a video, or a list.
            state: The ``state_dict`` of the run that is resumed, if any.

        Returns:
            An infinite iterator that starts with the batch of ``runner.iter``. Fitted views get
            whole frames, and a plain detector gets crops.
        """
        model = unwrap_model(runner)
        base = _build_base_detector(runner, model)
        source = FrameSource(loader_cfg.dataset.get('data_root') or (), base.pipeline.transforms)
        source.check_bit_depth('target_dataloader.dataset.data_root')
        frames, seed = sample_frames(source), run_on_main_rank(lambda: runner.seed)
        self._state = state or self._label_frames(base, frames, runner.max_iters)
        crops = CropDataset(
            [CropSource(self._build_samples(frames), [1])],
            base.pipeline.get_scale_factor,
            None if isinstance(model, GeoShiftDetector) else get_crop_size(self._state['size']),
            runner.max_iters * runner.world_size * loader_cfg.batch_size,
            has_flip(base.cfg),
            seed,
        )
        batch_size, rank, world_size = loader_cfg.batch_size, runner.rank, runner.world_size
        starts = (batch_size * (step * world_size + rank) for step in count(runner.iter))
        return (pseudo_collate([crops[start + i] for i in range(batch_size)]) for start in starts)

    def _label_frames(self, base: Predictor, frames: Sequence[Frame], steps: int) -> dict[str, Any]:
        image, labels = frames[0].image, range(len(base.classes))
        teacher = load_teacher(*self._teacher_args, base, labels, image)
        job = AdaptationJob(base, frames, labels, estimate_effort(base, image), teacher=teacher)
        with open_progress() as progress:
            search, labeller = AdaptationPipeline(job, progress).build_labeller()
            # Label at least as many frames as `adapt` does, whose iterations are cheaper.
            labeller.label_frames(max(steps, job.effort.steps), 'Labelling')
        samples = {
            sample.path: {name: getattr(sample, name) for name in _SAVED_FIELDS}
            for sample in labeller.build_samples()
        }
        return dict(zoom=search.estimate.zoom, size=search.estimate.object_size, samples=samples)

    def _build_samples(self, frames: Sequence[Frame]) -> list[AnnotatedImage]:
        images = {frame.name: frame.image for frame in frames}
        samples = []
        for name, fields in self._state['samples'].items():
            if (image := images.get(name)) is None:
                raise GeoShiftError(
                    f'Cannot resume: the target has changed, and its frame {name} is not used '
                    'any more. Restore the target, or start a new run with load_from.'
                )
            ignored = dict(ignored=fields['boxes'][:0], ignored_labels=fields['labels'][:0])
            samples.append(AnnotatedImage(name, image.shape[:2], image=image, **ignored, **fields))
        return samples


def list_octave_views(zoom: float, view_count: int) -> list[list[float]]:
    """List the homographies of a zoom and of the octaves below it.

    Args:
        zoom: The first view's zoom.
        view_count: The number of views.

    Returns:
        ``sx, sy, lx, ly`` of each view.
    """
    return [[math.ldexp(zoom, -index)] * 2 + [*IDENTITY[2:]] for index in range(view_count)]


def _build_base_detector(runner: Runner, model: Any) -> Predictor:
    """Copy the model without its neck, with the test pipeline that the identity view stands for."""
    cfg = Config(copy.deepcopy(runner.cfg.to_dict()))
    cfg.test_dataloader = cfg.get('test_dataloader') or cfg.get('val_dataloader')
    if not cfg.test_dataloader:
        raise GeoShiftError('MeanTeacher.labeller needs the pipeline of a test_dataloader')
    is_wrapped = 'detector_type' in cfg.model
    if has_mask_head(model) or (is_wrapped and not getattr(model, 'has_fitted_views', False)):
        raise GeoShiftError(
            'MeanTeacher.labeller needs a detector without a mask head: a plain one, or a '
            'GeoShiftDetector with homography_neck.base_size'
        )
    if is_wrapped:
        cfg.model.type = cfg.model.pop('detector_type')
        for key in _WRAPPER_KEYS:
            cfg.model.pop(key, None)
        dataset = get_inner_dataset(cfg.test_dataloader)
        resize = dict(type='Resize', scale=tuple(model.homography_neck.base_size), keep_ratio=True)
        loading = split_pipeline(dataset.pipeline)[0]
        dataset.pipeline = [*loading, resize, dict(type='PackDetInputs')]
    classes = runner.train_dataloader.dataset.metainfo['classes']
    base = Predictor(cfg, classes, next(model.parameters()).device)
    base.model.load_state_dict(model.state_dict(), strict=False)
    return base
