"""Compare the AP of a detector in PyTorch and in ONNX Runtime, with one export per frame size."""

from itertools import groupby
from operator import attrgetter
from pathlib import Path

import typer

from mmgeoshift.apis.adapt_inputs import load_samples
from mmgeoshift.datasets.io.frame_source import FrameSource
from mmgeoshift.evaluation.coco_metric import compute_ap
from mmgeoshift.inference import load_detector
from mmgeoshift.inference.onnx import export_predictor
from mmgeoshift.inference.onnx_predictor import OnnxPredictor


def compare_ap(config: str, checkpoint: Path, val: Path, val_images: Path) -> None:
    """Print a Markdown table of AP and AP50 on the COCO file ``val``."""
    detector = load_detector(config, checkpoint, 'cpu')
    labels = range(len(detector.classes))
    samples = load_samples('val', val, val_images, detector.classes, labels, {})
    samples = sorted(samples, key=attrgetter('size'))
    frames = FrameSource.from_samples(samples, detector.pipeline.transforms)
    original_results, exported_results = [], []
    for _, group in groupby(samples, attrgetter('size')):
        exported = None
        for image in map(frames.load_image, group):
            exported = exported or OnnxPredictor(export_predictor(detector, [image])[0])
            original_results.append(detector.detect(image))
            exported_results.append(exported.detect(image))
    print('| runtime | AP | AP50 |\n| --- | --- | --- |')
    for name, results in ('PyTorch', original_results), ('ONNX Runtime', exported_results):
        ap, ap50 = compute_ap(samples, results, labels)
        print(f'| {name} | {ap:.2f} | {ap50:.2f} |')


if __name__ == '__main__':
    typer.run(compare_ap)
