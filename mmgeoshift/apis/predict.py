"""Run a detector on images and videos."""

import json
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from mmengine.structures import InstanceData

from ..datasets.io.detection_log import DetectionLog
from ..datasets.io.frame import Frame
from ..datasets.io.frame_source import FrameSource
from ..datasets.io.result_index import ResultIndex, read_annotation_index
from ..inference.predictor_pool import Batch, PredictorPool, load_predictor_pool
from ..models.layers.memory import retain_freed_memory
from ..utils.errors import GeoShiftError
from ..utils.fileio import write_atomically, write_json
from ..utils.progress import open_progress
from ..utils.work_dir import check_work_dir, lock_work_dir
from ..visualization.frames import draw_detections, get_drawn_path, open_frame_writer

LOG_NAME = 'progress.jsonl'

# A frame, its detections, and whether they come from the log of an interrupted run.
type _FrameResult = tuple[Frame, InstanceData, bool]


@dataclass(frozen=True)
class PredictionSummary:
    """Summary of a :func:`predict` run.

    Attributes:
        frames: The number of frames processed.
        boxes: The number of detections written.
        skipped: The reason for each skipped file, by file name.
        notices: What else affects the results, such as an intensity mapping or unmatched classes.
    """

    frames: int
    boxes: int
    skipped: dict[str, str]
    notices: Sequence[str] = ()


def predict(
    config: str | Path,
    checkpoint: str | Path | None,
    footage: str | Path,
    out: str | Path,
    *,
    annotations: str | Path | None = None,
    score_thr: float = 0.3,
    draw: bool = True,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> PredictionSummary:
    """Detect objects frame by frame, and write COCO results and visualizations.

    An interrupted run resumes if it is repeated with the same arguments.

    Args:
        config: The detector's config file, or an .onnx file from ``export``.
        checkpoint: The detector's checkpoint, or None for an .onnx file.
        footage: An image, a video, or a directory of them.
        out: The output directory, for results.json, images.json, and drawn/ or drawn.mp4.
        annotations: A COCO file whose images, in the directory ``footage``, are the input, and
            whose image and category ids the results carry.
        score_thr: The minimum score of a drawn box. results.json holds all detections.
        draw: Whether to write the frames with their boxes drawn.
        device: The torch device. By default it is selected automatically.
        cfg_options: Config overrides, by dotted key.

    Returns:
        The numbers of frames and boxes, the skipped files and the notices.
    """
    if not 0 <= score_thr <= 1:
        raise GeoShiftError(f'--score-thr must be from 0 to 1, not {score_thr}')
    work_dir = check_work_dir(out)
    coco = None if annotations is None else read_annotation_index(annotations, footage)
    with open_progress() as progress, ExitStack() as stack:
        pool = load_predictor_pool(config, checkpoint, device, cfg_options)
        names = None if coco is None else list(coco.images)
        frames = FrameSource(footage, pool.transforms, names)
        index = ResultIndex(frames, pool.classes, coco)
        inputs = dict(pool.fingerprint, footage=frames.get_fingerprint(), drawing=(draw, score_thr))
        if annotations is not None:
            inputs['annotations'] = Path(annotations)
        stack.enter_context(retain_freed_memory())
        # A detector that cannot run must fail before it claims the directory.
        [first_detections] = pool.detect([frames.first])
        stack.enter_context(lock_work_dir(work_dir, 'predict', inputs))
        log = DetectionLog(work_dir / LOG_NAME)
        results = stack.enter_context(closing(_iter_results(pool, frames, first_detections, log)))
        tracked = progress.track(results, frames.length, description='Detecting')
        box_count = _write_outputs(
            tracked, work_dir, frames, index, pool.classes, score_thr if draw else None
        )
        log.path.unlink()
    notices = [*filter(None, [frames.notice]), *index.notices]
    return PredictionSummary(len(index.images), box_count, frames.skipped, notices)


def _iter_results(
    pool: PredictorPool, source: FrameSource, first_detections: InstanceData, log: DetectionLog
) -> Generator[_FrameResult]:
    """Yield the frames that ``log`` holds, and then detect, log and yield the others."""
    frames = iter(source)
    first_frame, batches = next(frames), pool.split_batches(frames)
    partial_batch: Batch = ()
    stored_count = 0  # Of the frames in partial_batch.

    def iter_frames() -> Generator[Frame]:
        nonlocal partial_batch, stored_count
        yield first_frame
        for batch in batches:
            for count, frame in enumerate(batch, 1):
                partial_batch, stored_count = (batch, count) if count < len(batch) else ((), 0)
                yield frame

    first_results = [(first_frame, first_detections)]
    for frame, detections in log.replay(iter_frames()):
        first_results = []
        yield frame, detections, True
    # A partly stored batch is detected whole, because the batch size can change the rounding.
    with closing(pool.detect_all(chain(filter(None, [partial_batch]), batches))) as results:
        for frame, detections in chain(first_results, islice(results, stored_count, None)):
            yield frame, detections, False
            log.append(frame, detections)  # After the yield, so a logged image has been drawn.


def _write_outputs(
    results: Iterable[_FrameResult],
    work_dir: Path,
    frames: FrameSource,
    index: ResultIndex,
    classes: Sequence[str],
    score_thr: float | None,
) -> int:
    """Write the COCO files and, unless ``score_thr`` is None, the frames. Return the box count."""
    box_count = 0
    # Results are streamed, so that the boxes of a long video are never all in memory.
    with (
        write_atomically(work_dir / 'results.json') as temp_path,
        temp_path.open('w', encoding='ascii') as file,
    ):
        file.write('[')
        with open_frame_writer(work_dir, frames) as write_frame:
            for frame, detections, is_stored in results:
                for record in index.add_frame(frame, detections):
                    file.write((', ' if box_count else '') + json.dumps(record))
                    box_count += 1
                # An encoder's state cannot be restored, so a video is encoded from its start.
                is_drawn = (
                    is_stored
                    and frame.video is None
                    and get_drawn_path(work_dir, frames, frame).exists()
                )
                if score_thr is not None and not is_drawn:
                    write_frame(frame, draw_detections(frame.image, detections, classes, score_thr))
        file.write(']\n')
        file.flush()  # A full disk must fail before images.json is replaced.
        write_json(work_dir / 'images.json', index.build_dataset())
    return box_count
