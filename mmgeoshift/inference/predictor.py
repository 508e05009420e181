"""Run a detector on decoded frames."""

import copy
import hashlib
import math
from collections.abc import Sequence
from functools import partial
from itertools import chain
from statistics import median
from timeit import timeit
from typing import Any

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.structures import InstanceData

from ..geometry.boxes import Size
from ..models.detectors.multi_view import get_pad_val
from ..models.layers import optimize_for_inference
from .frame_pipeline import FramePipeline

# On a small input, the last stage is bound by reading its weights, which two frames can share.
_MAX_BATCHED_PIXELS = 2**19


class Predictor:
    """A detector in evaluation mode, with its test pipeline and class names.

    The constructor loads no weights. Use ``load_detector`` to load a checkpoint.

    Args:
        cfg: A config with ``model`` and ``test_dataloader``.
        classes: The class names, in label order.
        device: The device of the model.
    """

    def __init__(self, cfg: Config, classes: Sequence[str], device: torch.device) -> None:
        self.cfg, self.classes, self.device = cfg, tuple(classes), device
        self.pipeline = FramePipeline(cfg)
        self.model: Any = revert_sync_batchnorm(MODELS.build(copy.deepcopy(cfg.model))).to(device)
        self.model.eval()

    def rebuild(self, cfg: Config, weights: torch.nn.Module | None = None) -> Predictor:
        """Build a predictor from another config of the same network.

        Args:
            cfg: A config whose model has the same ``state_dict`` keys and shapes.
            weights: The model whose weights are copied. Defaults to ``self.model``.

        Returns:
            A predictor that shares no tensor with this one.
        """
        predictor = Predictor(cfg, self.classes, self.device)
        predictor.model.load_state_dict((weights or self.model).state_dict())
        return predictor

    def detect(self, image: np.ndarray) -> InstanceData:
        """Detect objects in one frame.

        Args:
            image: The output of the loading transforms, by default BGR of shape (H, W, 3).

        Returns:
            ``bboxes`` (N, 4) as (x1, y1, x2, y2) in the pixels of ``image``, ``scores`` (N,) and
            ``labels`` (N,), on the CPU.
        """
        return self.detect_batch([image])[0]

    @torch.no_grad()
    def detect_batch(self, images: Sequence[np.ndarray]) -> list[InstanceData]:
        """Detect objects in several frames with one forward pass.

        Args:
            images: As for :meth:`detect`. They must have one size, since padding changes results.

        Returns:
            The result of :meth:`detect` for each frame, up to rounding.
        """
        samples = list(map(self.pipeline, images))
        batch = {key: [sample[key][0] for sample in samples] for key in samples[0]}
        preds = (sample.pred_instances for sample in self.model.test_step(batch))
        return [
            InstanceData(bboxes=p.bboxes, scores=p.scores, labels=p.labels).cpu() for p in preds
        ]

    def get_batch_size(self, size: Size) -> int:
        """Choose how many frames of this (height, width) to give :meth:`detect_batch`."""
        return 2 if math.prod(self.pipeline.get_padded_size(size)) <= _MAX_BATCHED_PIXELS else 1

    def measure_latency(self, images: Sequence[np.ndarray]) -> float:
        """Time ``detect`` on each frame, after one warm-up call.

        Args:
            images: BGR frames of shape (H, W, 3).

        Returns:
            The median latency in milliseconds.
        """
        self.detect(images[0])
        return 1000 * median(timeit(partial(self.detect, image), number=1) for image in images)

    def build_fast_copy(self) -> Predictor:
        """Copy this detector into a ``MultiViewDetector``.

        Returns:
            A predictor that uses the fast layers, and bf16 where the hardware supports it.
        """
        cfg = copy.deepcopy(self.cfg)
        cfg.model.update(
            type='MultiViewDetector',
            detector_type=cfg.model.type,
            precision='auto',
            pad_val=get_pad_val(cfg),
        )
        return self.rebuild(cfg)

    def optimize_for_inference(self) -> None:
        """Specialize the model for the CPU, as ``predict`` does. Its weights must stay constant."""
        optimize_for_inference(self.model)

    def build_replica(self) -> Predictor:
        """Copy this detector for another thread, because a model may keep state during a call.

        Returns:
            A predictor that shares the weights of this one, and nothing else.
        """
        tensors = chain(self.model.parameters(), self.model.buffers())
        replica = copy.copy(self)
        replica.model = copy.deepcopy(self.model, {id(tensor): tensor for tensor in tensors})
        replica.pipeline = FramePipeline(self.cfg)
        return replica

    def get_fingerprint(self) -> dict[str, Any]:
        """Identify this detector in a work directory's ``run.json``.

        Returns:
            ``config``, the config as a dict, and ``checkpoint``, the SHA-256 of the weights.
        """
        digest = hashlib.sha256()
        for tensor in self.model.state_dict().values():
            digest.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy())
        return dict(config=self.cfg.to_dict(), checkpoint=digest.hexdigest())

    @property
    def pad_size_divisor(self) -> int:
        """The multiple to which the data preprocessor pads the height and width."""
        return getattr(self.model.data_preprocessor, 'pad_size_divisor', 1)
