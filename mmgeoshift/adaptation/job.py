"""The inputs and the result of an adaptation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mmengine.config import Config
from mmengine.structures import InstanceData

from ..datasets.crops import CropSource
from ..datasets.io.frame import Frame
from ..geometry.boxes import Size
from ..inference import Predictor
from ..inference.view_configs import count_backbone_pixels
from ..models.utils.checks import has_mask_head
from ..structures.annotated_image import AnnotatedImage
from ..utils.config_utils import has_flip
from .effort import Effort
from .external_teacher import ExternalTeacher
from .view_search import Candidate, ViewSearch


@dataclass(frozen=True)
class AdaptationJob:
    """The validated inputs of an adaptation.

    Args:
        base_detector: The detector to adapt. It is never modified.
        frames: The target frames, in order.
        labels: The indices of the classes to adapt.
        effort: The frame and iteration counts.
        source: The labelled images of the old camera, if any.
        labelled: The labelled frames of the new camera, if any.
        teacher: The external teacher, if any.
        object_size: The user's typical box size in the frames' original pixels, if given.
        budget: The maximum of ``get_pixel_ratio`` for the adapted detector.
        seed: The random seed.
        scratch_dir: The directory of the checkpoints from which an interrupted run resumes.
    """

    base_detector: Predictor
    frames: Sequence[Frame]
    labels: Sequence[int]
    effort: Effort
    source: CropSource | None = None
    labelled: CropSource | None = None
    teacher: ExternalTeacher | None = None
    object_size: float | None = None
    budget: float = 1.0
    seed: int = 0
    scratch_dir: Path = Path()

    @property
    def adapts_all_classes(self) -> bool:
        """Whether ``labels`` contains every class of the detector."""
        return len(self.labels) == len(self.base_detector.classes)

    @property
    def other_labels(self) -> set[int]:
        """The indices of the classes that are not adapted."""
        return set(range(len(self.base_detector.classes))) - set(self.labels)

    @property
    def with_mask(self) -> bool:
        """Whether the detector predicts masks, which cannot be fused or trained from boxes."""
        return has_mask_head(self.base_detector.model)

    @property
    def pretrains_on_labels(self) -> bool:
        """Whether the network trains on the labelled frames before it labels the others."""
        return bool(self.labelled and self.effort.wide_steps and self.can_train)

    @property
    def can_train(self) -> bool:
        """Whether there are iterations, and boxes suffice to train the detector."""
        return bool(self.effort.steps) and not self.with_mask

    @cached_property
    def allows_flip(self) -> bool:
        """Whether mirroring preserves the classes, judging by the config's training pipeline."""
        return has_flip(self.base_detector.cfg)

    def get_pixel_ratio(self, cfg: Config) -> float:
        """Compare the backbone pixels of a config with those of the base detector.

        Args:
            cfg: A config of the same network.

        Returns:
            The largest ratio over the sizes of the target frames.
        """
        divisor = self.base_detector.pad_size_divisor
        counts = self._base_pixel_counts.items()
        return max(count_backbone_pixels(cfg, size, divisor) / count for size, count in counts)

    @cached_property
    def _base_pixel_counts(self) -> dict[Size, int]:
        base, sizes = self.base_detector, {frame.image.shape[:2] for frame in self.frames}
        return {s: count_backbone_pixels(base.cfg, s, base.pad_size_divisor) for s in sizes}


@dataclass(frozen=True)
class AdaptationResult:
    """The detectors that an adaptation returns, and the evidence for them.

    Args:
        student: The new weights in the base config. It is the base detector if it is not trained.
        adapted: The weights that ``adapted_weights`` names, behind ``views``.
        plain: The same weights at the best plain resize.
        views: The best candidate of the final view search.
        plain_views: Its best plain resize.
        search: The view search of the base detector.
        skip_reason: Why the weights are unchanged, or an empty string.
        agreement: The AP50 of the base detector and the student against the first pseudo-labels.
        adapted_weights: ``'student'`` or ``'stock'``.
        teacher_weight: The weight of the external teacher, if it labelled any frame.
        static_boxes: The false positives that were trained as background.
        pseudo_labels: The model-labelled frames, with their latest boxes.
    """

    student: Predictor
    adapted: Predictor
    plain: Predictor
    views: Candidate
    plain_views: Candidate
    search: ViewSearch
    skip_reason: str
    agreement: Mapping[str, float]
    adapted_weights: str
    teacher_weight: float | None
    static_boxes: InstanceData
    pseudo_labels: Sequence[AnnotatedImage]
