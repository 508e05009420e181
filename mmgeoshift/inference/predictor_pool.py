"""Run a detector on several frames at once, while the caller decodes and writes others."""

import json
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import batched, groupby
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import torch
from mmengine.structures import InstanceData

from ..datasets.io.frame import Frame
from ..datasets.io.frame_loader import build_mapped_pipeline
from ..utils.errors import GeoShiftError
from .loading import load_detector
from .onnx_predictor import OnnxPredictor, check_onnx_packages
from .predictor import Predictor

# Each worker holds the activations of one batch, and all share the GIL.
MAX_WORKERS = 4

type Batch = Sequence[Frame]


@dataclass(frozen=True)
class PredictorPool:
    """Equal detectors, one per worker thread.

    Attributes:
        replicas: The detectors. Each runs one batch at a time.
        transforms: The test pipeline, for ``FrameSource``.
        fingerprint: What identifies the detector, for ``lock_work_dir``.
    """

    replicas: Sequence[Predictor | OnnxPredictor]
    transforms: Sequence[Any]
    fingerprint: Mapping[str, Any]

    @property
    def classes(self) -> Sequence[str]:
        """The class names, in label order."""
        return self.replicas[0].classes

    def split_batches(self, frames: Iterable[Frame]) -> Iterator[Batch]:
        """Group consecutive frames of one shape.

        Args:
            frames: The frames, which are read lazily.

        Yields:
            The batches, in order.
        """
        for shape, group in groupby(frames, lambda frame: frame.image.shape):
            yield from batched(group, self.replicas[0].get_batch_size(shape[:2]), strict=False)

    def detect(self, batch: Batch, replica_index: int = 0) -> list[InstanceData]:
        """Detect objects in one batch, in the calling thread.

        Args:
            batch: Frames of one shape.
            replica_index: A replica that no other thread is using.

        Returns:
            For each frame, ``bboxes`` and ``scores`` in float64, which JSON stores exactly, and
            ``labels``.

        Raises:
            GeoShiftError: If inference raises any exception.
        """
        try:
            results = self.replicas[replica_index].detect_batch([frame.image for frame in batch])
        except Exception as error:  # A zoo model may raise anything, as SSD does in mmdet 3.3.
            prefix = '' if isinstance(error, GeoShiftError) else f'{type(error).__name__}: '
            names = ' or '.join(frame.name for frame in batch)
            raise GeoShiftError(f'The detector fails on frame {names}. {prefix}{error}') from error
        return [
            InstanceData(bboxes=r.bboxes.double(), scores=r.scores.double(), labels=r.labels)
            for r in results
        ]

    def detect_all(self, batches: Iterable[Batch]) -> Generator[tuple[Frame, InstanceData]]:
        """Apply :meth:`detect` in the workers, which divide torch's threads among them.

        Args:
            batches: The batches. At most two per worker are read ahead.

        Yields:
            Each frame and its detections, in order. Close the generator to stop the workers.
        """
        worker_count, idle_indices = len(self.replicas), SimpleQueue[int]()
        for index in range(worker_count):
            idle_indices.put(index)

        def detect(batch: Batch) -> list[tuple[Frame, InstanceData]]:
            replica_index = idle_indices.get()
            try:
                return list(zip(batch, self.detect(batch, replica_index), strict=True))
            finally:
                idle_indices.put(replica_index)

        with ExitStack() as stack:
            # A worker's call also sets the default of every thread that starts later.
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            thread_count = max(1, torch.get_num_threads() // worker_count)
            executor = ThreadPoolExecutor(
                worker_count, initializer=torch.set_num_threads, initargs=(thread_count,)
            )
            stack.callback(executor.shutdown, cancel_futures=True)
            for results in executor.map(detect, batches, buffersize=2 * worker_count):
                yield from results


def load_predictor_pool(
    config: str | Path,
    checkpoint: str | Path | None,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> PredictorPool:
    """Load a detector for ``predict``.

    Args:
        config: The path of a config, or of an .onnx file from ``export``.
        checkpoint: As for ``load_detector``, or None for an .onnx file.
        device: As for ``load_detector``. An .onnx file runs on the CPU.
        cfg_options: As for ``load_detector``. An .onnx file takes none.

    Returns:
        A pool with one replica on a GPU, and otherwise up to ``MAX_WORKERS``.
    """
    thread_count = torch.get_num_threads()
    worker_count = max(n for n in range(1, MAX_WORKERS + 1) if thread_count % n == 0)
    if Path(config).suffix.lower() == '.onnx':
        if checkpoint is not None or cfg_options or device not in (None, 'cpu'):
            raise GeoShiftError(
                f'{config}: an .onnx file runs on the CPU, and takes no checkpoint or --cfg-options'
            )
        return _load_onnx_pool(
            Path(config).expanduser(), worker_count, thread_count // worker_count
        )
    if checkpoint is None:
        raise GeoShiftError(f'{config}: a config needs a checkpoint')
    detector = load_detector(config, checkpoint, device, cfg_options)
    detector.optimize_for_inference()
    copy_count = worker_count - 1 if detector.device.type == 'cpu' else 0
    replicas = [detector, *(detector.build_replica() for _ in range(copy_count))]
    return PredictorPool(replicas, detector.pipeline.transforms, detector.get_fingerprint())


def _load_onnx_pool(path: Path, worker_count: int, thread_count: int) -> PredictorPool:
    if not path.is_file():
        raise GeoShiftError(f'{path}: no such file')
    check_onnx_packages()
    try:
        # A session's threads serve all its calls, so each worker needs its own.
        replicas = [OnnxPredictor(path, thread_count) for _ in range(worker_count)]
    except Exception as error:  # ONNX Runtime's errors have no common base class.
        cause = f'{type(error).__name__}: {error}'
        raise GeoShiftError(f'{path}: not a file from mmgeoshift export. {cause}') from error
    transforms = [dict(type='LoadImageFromFile')]
    if stored := replicas[0].session.get_modelmeta().custom_metadata_map.get('intensity_range'):
        transforms = build_mapped_pipeline(transforms, json.loads(stored))
    return PredictorPool(replicas, transforms, dict(checkpoint=path))
