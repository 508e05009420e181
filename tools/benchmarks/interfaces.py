"""Time start-up and the scanning of a large dataset, with any config and checkpoint."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from mmdet.apis import init_detector
from small_tasks import print_table

from mmgeoshift.datasets import ImageFolder
from mmgeoshift.datasets.io.frame_source import FrameSource

LARGE_DATASET_SIZE = 100_000
NamedWorkload = tuple[str, Callable[[], object]]


def write_frames(image: np.ndarray, size: tuple[int, int], directory: Path, count: int) -> Path:
    """Write subdirectories of 1,000 hard links, each to a differently shifted copy of an image.

    ``adapt`` refuses footage that repeats one image.

    Args:
        image: BGR image of shape (H, W, 3).
        size: Output (width, height).
        directory: The output directory.
        count: Number of copies.

    Returns:
        ``directory``.
    """
    for index in range(count):
        path = directory / str(index // 1000) / f'{index}.jpg'
        if index % 1000:
            os.link(path.with_stem(str(index - 1)), path)
        else:
            path.parent.mkdir(parents=True)
            cv2.imwrite(str(path), np.roll(cv2.resize(image, size), index // 200, axis=1))
    return directory


def iter_workloads(
    config: str, checkpoint: str, image: np.ndarray, root: Path
) -> Iterator[NamedWorkload]:
    """Prepare the inputs of each workload.

    Args:
        config: Path of a config.
        checkpoint: Path of its checkpoint.
        image: BGR image of shape (H, W, 3).
        root: A temporary directory.

    Returns:
        An iterator over (name, function) pairs.
    """
    run = partial(subprocess.run, check=True, capture_output=True)
    yield (
        '`mmgeoshift --help`',
        partial(run, [Path(sys.executable).with_name('mmgeoshift'), '--help']),
    )
    for module in ('mmdet.apis', 'mmgeoshift.apis'):
        yield f'`import {module}`', partial(run, [sys.executable, '-c', f'import {module}'])
    yield '`init_detector`', partial(init_detector, config, checkpoint, device='cpu')
    dataset = write_frames(image, (640, 480), root / 'many', LARGE_DATASET_SIZE)
    description = f'{LARGE_DATASET_SIZE:,} images of 640 x 480'
    yield f'Sampling 48 frames from {description}', lambda: FrameSource(dataset).sample(48)
    yield f'Checking {description}', partial(ImageFolder, data_root=str(dataset))


def main() -> None:
    """Parse the command line and print the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ('config', 'checkpoint', 'image'):
        parser.add_argument(name)
    args = parser.parse_args()
    image, rows = next(iter(FrameSource(args.image))).image, []
    with tempfile.TemporaryDirectory() as root:
        for name, call in iter_workloads(args.config, args.checkpoint, image, Path(root)):
            start = time.perf_counter()
            call()
            rows.append([name, f'{time.perf_counter() - start:.1f}'])
    print_table(('workload', 'seconds'), rows)


if __name__ == '__main__':
    main()
