"""Self-training on the target domain with an EMA teacher: stage 3 (Sec. 4.2), and a baseline."""

import copy
from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from mmdet.registry import HOOKS, TASK_UTILS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks
from mmengine.dist import all_reduce, all_reduce_params, broadcast
from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop, Runner
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...datasets.transforms.photometric import BGRJitter, BGRTransform
from ...datasets.transforms.scale_jitter import jitter_scale
from ...geometry import PARAMETER_NAMES
from ...models import GeoShiftDetector
from ...models.detectors.mixin import DetectorMixin, get_unpadded_size
from ...models.necks.fitted_views import limit_views
from ...models.utils.checks import LoadReport, check_weights_loaded, has_mask_head
from ...utils.dist_utils import unwrap_model
from ...utils.errors import GeoShiftError
from ..runner.target_loader import TargetBatch, build_target_loader_cfg
from .exact_resume_hook import ExactResume, RandomStream, iterate_seeded_batches
from .guard_hook import GeoShiftGuard

TEACHER_KEY, LABELLER_KEY = 'teacher_state_dict', 'labeller_state_dict'


@torch.no_grad()
def update_teacher(teacher: nn.Module, student: nn.Module, alpha: float) -> None:
    """Update the exponential moving average of parameters and buffers (Eq. 6).

    Args:
        teacher: The average, updated in place. Integer and boolean buffers are copied.
        student: A model with the same structure.
        alpha: Weight of the teacher's current values.
    """
    # Not state_dict(), which lists a shared parameter twice.
    tensors = (chain(model.parameters(), model.buffers()) for model in (teacher, student))
    averages, values = [], []
    for average, value in zip(*tensors, strict=True):
        if average.is_floating_point():
            averages.append(average)
            values.append(value)
        else:
            average.copy_(value)
    torch._foreach_lerp_(averages, values, 1 - alpha)  # Fewer kernel launches than a loop.


def _get_running_stats(model: nn.Module) -> list[Tensor]:
    norms = (m for m in model.modules() if isinstance(m, _BatchNorm) and m.training)
    return [buffer for norm in norms for buffer in norm.buffers() if buffer.is_floating_point()]


@HOOKS.register_module()
class MeanTeacher(Hook):
    """Train on the source labels and on a teacher's pseudo-labels for ``cfg.target_dataloader``.

    The student is a ``GeoShiftDetector`` or any plain detector. The hook owns the teacher, so a
    checkpoint's ``state_dict`` is the student alone. The defaults are the paper's for a change
    of viewpoint, without the homography-only phase.

    Args:
        alpha: EMA decay of the teacher per optimizer step (Eq. 6).
        score_thr: The paper's tau. Teacher boxes with a higher score become pseudo-labels. With a
            (low, high) pair, each box draws its threshold uniformly, which gives soft labels.
        target_weight: The paper's lambda, the weight of the target losses (Eq. 7).
        target_losses: A target loss is kept if its name contains one of these (Eq. 9).
        homography_only_iters: Number of initial iterations that train only the homographies.
        adapt_norm: Update the aggregator's BatchNorm statistics even while it is frozen, as
            the authors' code does.
        color_jitter: Arguments of torchvision's ``ColorJitter`` for the student's source and
            target images. By default Table A.2's. ``{}`` turns it off.
        patience: Maximum number of consecutive iterations with no pseudo-label on any rank.
        pseudo_labels: ``'online'`` labels ``cfg.target_dataloader`` at each iteration. With
            ``'offline'``, a teacher has labelled the training batches, whose ``gt_instances``
            have ``scores``. They are thresholded and augmented, and train every loss.
        labeller: Config of a ``MultiViewLabeller``, which replaces the moving average as the
            online teacher. It labels the target once, and samples the target batches.
        source_zoom_range: If set, each source image is zoomed by a factor from this (low, high).
    """

    # Name prefixes of the parameters that the initial checkpoint may lack.
    _optional_prefixes: tuple[str, ...] = ()

    def __init__(
        self,
        alpha: float = 0.99,
        score_thr: float | Sequence[float] = 0.6,
        target_weight: float = 0.1,
        target_losses: Sequence[str] = ('cls',),
        homography_only_iters: int = 0,
        adapt_norm: bool = False,
        color_jitter: dict[str, float] | None = None,
        patience: int = 1000,
        pseudo_labels: str = 'online',
        labeller: dict[str, Any] | None = None,
        source_zoom_range: tuple[float, float] | None = None,
    ) -> None:
        if pseudo_labels not in ('online', 'offline'):
            raise GeoShiftError(
                f"MeanTeacher.pseudo_labels must be 'online' or 'offline', not {pseudo_labels!r}"
            )
        self.is_online = pseudo_labels == 'online'
        thresholds = score_thr if isinstance(score_thr, Sequence) else (score_thr, score_thr)
        if len(thresholds) != 2 or thresholds[0] > thresholds[1]:
            raise GeoShiftError(
                f'MeanTeacher.score_thr must be a number or (low, high), not {score_thr!r}'
            )
        for threshold in thresholds:
            self._check_range(1, alpha=alpha, score_thr=threshold)
        self._check_range(target_weight=target_weight, patience=patience)
        self._check_range(homography_only_iters=homography_only_iters)
        match source_zoom_range:
            case None:
                pass
            case (low, high) if 0 < low <= high and self.is_online:
                pass
            case _:
                raise GeoShiftError(
                    'MeanTeacher.source_zoom_range must be (low, high) with 0 < low <= high, and '
                    f"needs pseudo_labels='online'. It is {source_zoom_range!r}"
                )
        self.source_zoom_range = source_zoom_range
        self.patience, self._empty_iter_count = patience, 0
        self.alpha = alpha
        self.score_thr = score_thr
        self.target_weight = target_weight
        self.target_losses = [target_losses] if isinstance(target_losses, str) else target_losses
        self.homography_only_iters = homography_only_iters
        self.adapt_norm = adapt_norm
        jitter_cfg = dict(brightness=0.5, hue=0.3) if color_jitter is None else color_jitter
        self.augment: BGRTransform = BGRJitter(**jitter_cfg)
        self._teacher_state: dict[str, Any] | None = None
        self._load_report = LoadReport()
        if labeller is not None and not self.is_online:
            raise GeoShiftError("MeanTeacher.labeller needs pseudo_labels='online'")
        self.labeller: Any = labeller and TASK_UTILS.build(labeller)
        self.teacher: Any = None

    def _check_range(self, max_value: float = torch.inf, **values: float) -> None:
        for name, value in values.items():
            if not 0 <= value <= max_value:
                raise GeoShiftError(
                    f'{type(self).__name__}.{name} must be from 0 to {max_value}, not {value}'
                )

    def before_run(self, runner: Runner) -> None:
        """Register ``GeoShiftGuard`` and ``ExactResume`` if the config lacks them."""
        for hook_cls in (GeoShiftGuard, ExactResume) if self.is_online else (ExactResume,):
            if not any(isinstance(hook, hook_cls) for hook in runner.hooks):
                runner.register_hook(hook_cls())

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """Keep the teacher's state for ``before_train``. The student is not loaded yet."""
        student = unwrap_model(runner)
        if not isinstance(student, DetectorMixin):  # That class has its own load_report.
            self._load_report.before_load(student, checkpoint.get('state_dict', checkpoint), '')
            student.register_load_state_dict_post_hook(self._load_report.after_load)
        if runner._resume:
            key = LABELLER_KEY if self.labeller else TEACHER_KEY
            if key not in checkpoint:
                raise GeoShiftError(
                    f'Cannot resume: the checkpoint has no {key}, so it is not from this '
                    'stage. To start from it, set it as load_from with resume=False.'
                )
            self._teacher_state = checkpoint[key]

    def before_train(self, runner: Runner) -> None:
        """Validate the setup, and build the target dataloader and the teacher."""
        student = unwrap_model(runner)
        if self.is_online:
            self._check_setup(runner, student)
            loader_cfg = build_target_loader_cfg(runner.cfg)
            self._batches = (
                self.labeller.iterate_batches(runner, loader_cfg, self._teacher_state)
                if self.labeller
                else iterate_seeded_batches(runner, loader_cfg, RandomStream.TARGET)
            )
        if isinstance(student, GeoShiftDetector):
            self._trainable = student.trainable
            if runner.iter == 0:
                # The untrained homographies of a stage-2 checkpoint must not override `init`.
                neck = student.homography_neck
                if getattr(neck, 'needs_search', False):
                    neck.initial.copy_(self.labeller.get_homographies(len(neck.initial)))
                    limit_views(neck.initial, neck.budget)
                neck.restore_init()
                broadcast(neck.homographies.data)
        if not self.labeller:
            self.teacher = copy.deepcopy(student).requires_grad_(False).eval()
            if self._teacher_state is not None:
                self.teacher.load_state_dict(self._teacher_state)
        self._teacher_state = None

    def _check_setup(self, runner: Runner, student: nn.Module) -> None:
        if not isinstance(runner.train_loop, IterBasedTrainLoop):
            raise GeoShiftError(
                f'MeanTeacher does not support {type(runner.train_loop).__name__}. Set '
                "train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=...)"
            )
        if self.homography_only_iters > runner.max_iters:
            raise GeoShiftError(
                f'MeanTeacher.homography_only_iters={self.homography_only_iters} exceeds '
                f'train_cfg.max_iters={runner.max_iters}, so only the homographies would learn. '
                "Lower it, or set it to 0 with model.trainable='homographies'."
            )
        if isinstance(student, GeoShiftDetector):
            if student.trainable == 'aggregator':
                raise GeoShiftError(
                    "model.trainable='aggregator' is stage 2. MeanTeacher needs 'all' or "
                    "'homographies'"
                )
            if getattr(student.homography_neck, 'needs_search', False) and not self.labeller:
                raise GeoShiftError("homography_neck.init='search' needs MeanTeacher.labeller")
        elif self.homography_only_iters or self.adapt_norm:
            raise GeoShiftError(
                'MeanTeacher.homography_only_iters and adapt_norm need '
                f"model.type='GeoShiftDetector', not {type(student).__name__}"
            )
        if self.source_zoom_range and has_mask_head(student):
            raise GeoShiftError('MeanTeacher.source_zoom_range supports no mask head')
        report = getattr(student, 'load_report', self._load_report)
        check_weights_loaded(report)
        for name in [
            name for name in report.unloaded_params if name.startswith(self._optional_prefixes)
        ]:
            del report.unloaded_params[name]
        report.check_complete()
        if self.homography_only_iters and not getattr(runner.model, 'find_unused_parameters', True):
            raise GeoShiftError(
                'In distributed training, MeanTeacher.homography_only_iters needs '
                'find_unused_parameters = True in the config'
            )

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        """Pseudo-label a target batch, and add its losses to the student's next forward pass."""
        student = unwrap_model(runner)
        if isinstance(student, GeoShiftDetector):
            # Derived from runner.iter, so that a resumed run is in the correct phase.
            is_initial_phase = runner.iter < self.homography_only_iters
            trainable = 'homographies' if is_initial_phase else self._trainable
            if student.trainable != trainable:
                student.set_trainable(trainable)
            if self.adapt_norm:
                student.homography_neck.aggregator.train()

        if not self.is_online:
            device = student.data_preprocessor.device
            data_batch['inputs'] = self.augment(data_batch['inputs'], device)
            for sample in data_batch['data_samples']:
                sample.gt_instances = self._apply_score_thr(sample.gt_instances)
            return
        self._prepare_batches(student, data_batch, next(self._batches))
        # A forward hook runs under autocast and inside DistributedDataParallel.
        self._loss_hook_handle = student.register_forward_hook(
            lambda model, _, losses: {**losses, **self._compute_extra_losses(model)}
        )
        samples = self.target_batch.data_samples
        box_count = sum(len(sample.gt_instances) for sample in samples)
        runner.message_hub.update_scalar('train/pseudo_boxes', box_count / len(samples))
        self._check_pseudo_label_count(box_count)

    def _apply_score_thr(self, instances: InstanceData) -> InstanceData:
        threshold: Any = self.score_thr
        if isinstance(threshold, Sequence):
            threshold = torch.empty_like(instances.scores).uniform_(*threshold)
        return instances[instances.scores > threshold]

    def _check_pseudo_label_count(self, box_count: int) -> None:
        total = torch.tensor(box_count)
        all_reduce(total)
        self._empty_iter_count = 0 if total else self._empty_iter_count + 1
        if self._empty_iter_count > self.patience:
            raise GeoShiftError(
                f'No pseudo-label above score_thr={self.score_thr} in {self.patience} consecutive '
                'iterations (MeanTeacher.patience). Lower score_thr, or raise patience.'
            )

    def _prepare_batches(self, student: Any, source: dict, target: dict) -> None:
        """Augment the ``source`` batch in place, and build this iteration's ``target_batch``."""
        device = student.data_preprocessor.device
        if self.source_zoom_range:
            source.update(jitter_scale(source, self.source_zoom_range))
        source['inputs'] = self.augment(source['inputs'], device)
        if self.labeller:
            samples = target['data_samples']
            for sample in samples:
                sample.gt_instances = self._apply_score_thr(sample.gt_instances)
        else:
            samples = self._predict_pseudo_labels(target)
        augmented = dict(inputs=self.augment(target['inputs'], device), data_samples=samples)
        data = student.data_preprocessor(augmented)
        self.target_batch = TargetBatch(
            **data, weight=self.target_weight, loss_keys=self.target_losses
        )

    def _compute_extra_losses(self, student: Any) -> dict[str, Tensor]:
        return self.target_batch.compute_losses(student)

    @torch.no_grad()
    def _predict_pseudo_labels(self, batch: dict[str, Any]) -> list[DetDataSample]:
        """Label unaugmented images. An image with no confident box is trained as background."""
        data = self.teacher.data_preprocessor(batch)
        samples = []
        for result in self.teacher.predict(data['inputs'], data['data_samples'], rescale=False):
            instances = self._apply_score_thr(result.pred_instances)
            width, height = (instances.bboxes[:, 2:] - instances.bboxes[:, :2]).unbind(1)
            instances = instances[(width > 0) & (height > 0)]
            labels = InstanceData(bboxes=instances.bboxes, labels=instances.labels)
            if 'masks' in instances:  # A mask head cannot compute any loss without them.
                labels.masks = BitmapMasks(
                    instances.masks.cpu().numpy(), *instances.masks.shape[1:]
                )
            meta = dict(result.metainfo, img_shape=get_unpadded_size(result))
            samples.append(DetDataSample(metainfo=meta, gt_instances=labels))
        return samples

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        """Log the homographies, and update the teacher."""
        if self.is_online:
            self._loss_hook_handle.remove()
        student = unwrap_model(runner)
        if isinstance(student, GeoShiftDetector):
            if student.has_fitted_views:
                limit_views(student.homography_neck.homographies, student.homography_neck.budget)
            student.homography_neck.check_homographies()
            for index, row in enumerate(student.homography_neck.homographies.tolist()):
                for name, value in zip(PARAMETER_NAMES, row, strict=True):
                    runner.message_hub.update_scalar(f'train/H{index}.{name}', value)
        # BatchNorm statistics differ between ranks, and would make the teachers diverge.
        all_reduce_params(_get_running_stats(student), op='mean')
        # should_update() is False while gradients accumulate.
        if not self.labeller and runner.optim_wrapper.should_update():
            update_teacher(self.teacher, student, self.alpha)

    def after_train(self, runner: Runner) -> None:
        """Stop the target dataloader's workers."""
        if self.is_online:
            del self._batches

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """Add the labeller's pseudo-labels, or else the teacher, to the checkpoint."""
        if self.labeller:
            checkpoint[LABELLER_KEY] = self.labeller.state_dict()
        else:
            checkpoint[TEACHER_KEY] = {k: v.cpu() for k, v in self.teacher.state_dict().items()}
