"""Compare `mmgeoshift adapt`'s results with SAHI around the base detector, by AP and latency.

Requires MMGEOSHIFT_DATA and `pip install sahi`. It shares the cached runs of adapt_table.py, and
computes those that are missing.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from sahi import AutoDetectionModel
from sahi.predict import get_sliced_prediction
from small_tasks import ADAPT_MODES, TASKS, Benchmark, print_table

from mmgeoshift.datasets.io.coco import read_coco
from mmgeoshift.datasets.io.frame_sampling import sample_indices
from mmgeoshift.datasets.io.images import load_image
from mmgeoshift.evaluation.coco_metric import AveragePrecision, compute_ap
from mmgeoshift.inference import load_detector
from mmgeoshift.structures.annotated_image import AnnotatedImage

# As the small detectors' test size, 640 x 384, so that no slice is padded or left small.
SLICE_HEIGHT_RATIO = 0.6

type Detect = Callable[[np.ndarray], InstanceData]


def detect_sliced(model: Any, slice_width: int, image: np.ndarray) -> InstanceData:
    """Run SAHI with its default overlap and full-frame pass, and the merge that it uses for AP.

    Args:
        model: SAHI's wrapper of the detector.
        slice_width: The width of a slice in frame pixels.
        image: A BGR frame of shape (H, W, 3).

    Returns:
        ``bboxes``, ``scores`` and ``labels``.
    """
    objects = get_sliced_prediction(
        np.ascontiguousarray(image[..., ::-1]),
        model,
        slice_height=round(SLICE_HEIGHT_RATIO * slice_width),
        slice_width=slice_width,
        postprocess_type='NMS',
        postprocess_match_metric='IOU',
        verbose=0,
    ).object_prediction_list
    return InstanceData(
        bboxes=torch.tensor([item.bbox.to_xyxy() for item in objects]).float().view(-1, 4),
        scores=torch.tensor([item.score.value for item in objects]),
        labels=torch.tensor([item.category.id for item in objects], dtype=torch.int64),
    )


def measure_methods(
    methods: dict[str, Detect], samples: Sequence[AnnotatedImage], label: int
) -> dict[str, tuple[AveragePrecision, float]]:
    """Run the methods in alternation on each frame, after a warm-up.

    Args:
        methods: The detectors by name.
        samples: The annotated frames.
        label: The class index to evaluate.

    Returns:
        The AP and the median latency in milliseconds, by name.
    """
    detections: dict[str, list[InstanceData]] = {name: [] for name in methods}
    seconds: dict[str, list[float]] = {name: [] for name in methods}
    for image in map(load_image, [samples[0], *samples]):
        for name, detect in methods.items():
            start_time = time.perf_counter()
            detections[name].append(detect(image))
            seconds[name].append(time.perf_counter() - start_time)
    return {
        name: (compute_ap(samples, detections[name][1:], [label]), 1000 * median(seconds[name][1:]))
        for name in methods
    }


def iter_rows(benchmark: Benchmark, args: argparse.Namespace) -> Iterator[list[Any]]:
    """Yield one task's rows: the base detector, each slice size, and the results of ``adapt``."""
    task, checkpoint = benchmark.task, benchmark.prepare_base_checkpoint()
    adapt_dir = benchmark.run_adapt(args.mode)
    base = load_detector(benchmark.config, checkpoint, 'cpu')
    # The detector's own score threshold applies, as for the other methods.
    model = AutoDetectionModel.from_pretrained(
        'mmdet', str(checkpoint), config_path=benchmark.config, device='cpu', confidence_threshold=0
    )
    sliced: dict[str, Detect] = {
        f'SAHI, {width} x {round(SLICE_HEIGHT_RATIO * width)}': partial(detect_sliced, model, width)
        for width in args.slice_widths
    }
    methods = {'base': base.detect, **sliced}
    for name, config in dict(student=benchmark.config, adapted=adapt_dir / 'adapted.py').items():
        detector = load_detector(str(config), adapt_dir / f'{name}.pth', 'cpu')
        detector.optimize_for_inference()  # As in predict.
        methods[name] = detector.detect
    samples = read_coco(*benchmark.prepare_split(task.val_split), base.classes)
    samples = [
        samples[index] for index in sample_indices(len(samples), args.frames or len(samples))
    ]
    results = measure_methods(methods, samples, base.classes.index(task.class_name))
    best = max(sliced, key=lambda name: results[name][0].ap)
    for name, (score, latency) in results.items():
        yield [
            *(task.name, len(samples), name + ' (best)' * (name == best)),
            *(f'{score.ap:.1f}', f'{score.ap50:.1f}', f'{latency:.0f}'),
            f'{latency / results[best][1]:.2f}',
        ]


def main() -> None:
    """Parse the command line and print the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs'))
    tasks = ['fov', 'highway', 'pole', 'aerial']
    parser.add_argument('--tasks', nargs='+', choices=TASKS, default=tasks, metavar='TASK')
    parser.add_argument('--mode', choices=ADAPT_MODES, default='alone')
    parser.add_argument('--frames', type=int, help='use this many evenly spaced validation frames')
    parser.add_argument('--slice-widths', nargs='+', type=int, default=[320, 480, 640, 960])
    args = parser.parse_args()
    with redirect_stdout(sys.stderr):  # mmengine logs to stdout.
        benchmarks = [Benchmark(TASKS[name], args.work_dir) for name in args.tasks]
        rows = [row for benchmark in benchmarks for row in iter_rows(benchmark, args)]
    header = ('task', 'frames', 'method', 'AP', 'AP50', 'ms', 'latency relative to best SAHI')
    print_table(header, rows)


if __name__ == '__main__':
    main()
