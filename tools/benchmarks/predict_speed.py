"""Time `predict` against MMDetection's DetInferencer, on a video and on a directory.

Each run starts in a new process, and includes loading the detector and writing the results.
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import av
import cv2
import mmcv
import torch
from mmdet.apis import DetInferencer
from mmdet.datasets import CocoDataset
from mmengine.config import Config
from mmengine.registry import init_default_scope
from reference import get_base_config
from small_tasks import print_table
from workloads import ZOO, build_model, build_model_config

from mmgeoshift.apis import export, predict
from mmgeoshift.datasets.io.frame_source import FrameSource
from mmgeoshift.utils.config_utils import get_inner_dataset, get_type_name

SIZES = {'640x384': (640, 384), '1333x800': (1333, 800)}
INPUTS = dict(video='video.mp4', directory='directory')
FPS = 25


def run_in_process(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function in a fork, so that no run inherits the caches or the heap of another."""
    with ProcessPoolExecutor(1, multiprocessing.get_context('fork'), _hide_stdout) as executor:
        return executor.submit(function, *args).result()


def _hide_stdout() -> None:
    sys.stdout = tempfile.TemporaryFile('w')  # noqa: SIM115  (It lasts as long as the process.)


def write_inputs(args: argparse.Namespace, size: tuple[int, int], count: int, root: Path) -> None:
    """Write detector.py, detector.pth, video.mp4, directory/ and any .onnx files.

    Args:
        args: The parsed command line.
        size: The (width, height) of the frames, and the scale of the test pipeline.
        count: The number of frames.
        root: The output directory.
    """
    (root / 'directory').mkdir()
    with av.open(root / 'video.mp4', 'w') as video:
        stream = video.add_stream('libx264', FPS, dict(preset='veryfast'))
        stream.width, stream.height = (side - side % 2 for side in size)  # 4:2:0 chroma.
        for index, frame in enumerate(islice(cycle(FrameSource(args.footage)), count)):
            image: Any = cv2.resize(frame.image, size)
            cv2.imwrite(root / f'directory/{index:06}.jpg', image)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(image, 'bgr24')))
        video.mux(stream.encode(None))
    if args.zoo:
        init_default_scope('mmdet')
        cfg = Config.fromfile(ZOO.parent / 'datasets' / 'coco_detection.py')
        cfg.model = get_base_config(build_model_config(args.zoo, 1))
        state_dict = build_model(cfg.model, torch.device('cpu')).state_dict()
        meta = dict(dataset_meta=dict(classes=CocoDataset.METAINFO['classes']))
        torch.save(dict(state_dict=state_dict, meta=meta), root / 'detector.pth')
        cfg.merge_from_dict(dict(default_scope='mmdet', visualizer=dict(type='DetLocalVisualizer')))
    else:
        cfg = Config.fromfile(args.detector[0])
        (root / 'detector.pth').symlink_to(Path(args.detector[1]).absolute())
    for step in get_inner_dataset(cfg.test_dataloader).pipeline:
        if get_type_name(step) == 'Resize':
            step.scale = size
    cfg.dump(root / 'detector.py')
    for name in [INPUTS[key] for key in args.inputs if args.onnx]:
        export(*_get_detector_files(root), root / name, (root / name).with_suffix('.onnx'))


def _get_detector_files(root: Path) -> tuple[str, str]:
    return str(root / 'detector.py'), str(root / 'detector.pth')


def run_inferencer(footage: Path, out: Path, draw: bool) -> int:
    """Do the work of ``predict`` with ``DetInferencer``, and return the frame count."""
    inferencer = DetInferencer(*_get_detector_files(footage.parent), 'cpu', show_progress=False)
    if footage.is_dir():
        results = inferencer(
            str(footage), out_dir=str(out), no_save_vis=not draw, no_save_pred=False
        )
        return len(results['predictions'])
    # It takes no video, so this loop follows MMDetection's demo/video_demo.py.
    out.mkdir()
    reader, predictions = mmcv.VideoReader(str(footage)), []
    writer = cv2.VideoWriter(
        out / 'drawn.mp4', cv2.VideoWriter.fourcc(*'mp4v'), FPS, reader.resolution
    )
    for image in reader:
        results = inferencer(image, return_vis=draw)
        predictions += results['predictions']
        for drawn in results['visualization']:
            writer.write(mmcv.rgb2bgr(drawn))
    writer.release()
    (out / 'results.json').write_text(json.dumps(predictions))
    return len(predictions)


def run_predict(footage: Path, out: Path, draw: bool) -> int:
    """Run ``predict`` on the config and checkpoint, and return the frame count."""
    return predict(
        *_get_detector_files(footage.parent), footage, out, draw=draw, device='cpu'
    ).frames


def run_onnx(footage: Path, out: Path, draw: bool) -> int:
    """Run ``predict`` on the exported file, and return the frame count."""
    return predict(footage.with_suffix('.onnx'), None, footage, out, draw=draw).frames


def measure_frame_rate(run: Callable[[Path, Path, bool], int], footage: Path, draw: bool) -> float:
    """Return the frames per second of one of the ``run_*`` functions."""
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        frame_count = run(footage, Path(directory, 'out'), draw)
        return frame_count / (time.perf_counter() - start_time)


def iter_rows(args: argparse.Namespace) -> Iterator[list[Any]]:
    """Yield the table's row for each size and input."""
    runs = [run_inferencer, run_predict, *[run_onnx] * args.onnx]
    for size_name in args.sizes:
        width, height = size = SIZES[size_name]
        count = max(1, round(args.frames * 640 * 384 / (width * height)))
        with tempfile.TemporaryDirectory() as root:
            run_in_process(write_inputs, args, size, count, Path(root))
            for name in args.inputs:
                footage = Path(root, INPUTS[name])
                baseline, *rates = (
                    run_in_process(measure_frame_rate, run, footage, args.draw) for run in runs
                )
                cells = [f'{rate:.2f} ({rate / baseline:.2f}x)' for rate in rates]
                yield [f'{width} x {height}', name, count, f'{baseline:.2f}', *cells]


def main() -> None:
    """Parse the command line and print the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('footage', help='frames, which are resized and repeated')
    detector = parser.add_mutually_exclusive_group(required=True)
    detector.add_argument('--detector', nargs=2, metavar=('CONFIG', 'CHECKPOINT'))
    detector.add_argument('--zoo', choices=('fpn', 'retinanet'), help='R50 with random weights')
    parser.add_argument('--sizes', nargs='+', choices=SIZES, default=list(SIZES))
    parser.add_argument('--inputs', nargs='+', choices=INPUTS, default=list(INPUTS))
    parser.add_argument('--frames', type=int, default=208, help='at 640x384; fewer if larger')
    parser.add_argument(
        '--draw', action='store_true', help='also write drawn frames, on both sides'
    )
    parser.add_argument('--onnx', action='store_true', help='also time the exported detector')
    args = parser.parse_args()
    header = ['size', 'input', 'frames', '`DetInferencer`, frames/s', '`predict`, frames/s']
    print_table(header + ['`predict` on ONNX, frames/s'] * args.onnx, list(iter_rows(args)))


if __name__ == '__main__':
    main()
