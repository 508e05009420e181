"""A detector with an analytic score, and synthetic frames for it.

It detects red (class 0) and green (class 1) rectangles. The score peaks at a 40-pixel square.
"""

import json
import math

import cv2
import numpy as np
import torch
from mmdet.models.detectors import BaseDetector
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import nn

CLASSES = ('red', 'green')
CONFIG = """
custom_imports = dict(imports=['tests.helpers.squares'])
model = dict(
    type='SquareDetector', backbone=dict(),
    data_preprocessor=dict(type='DetDataPreprocessor', pad_size_divisor=32),
)
pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(320, 256), keep_ratio=True),
    dict(type='PackDetInputs'),
]
test_dataloader = dict(dataset=dict(type='CocoDataset', pipeline=pipeline))
"""


@MODELS.register_module()
class SquareDetector(BaseDetector):
    """Detect connected components. The backbone only provides weights and a loss."""

    def __init__(self, backbone, data_preprocessor):
        super().__init__(data_preprocessor)
        self.backbone = nn.Conv2d(3, 8, 3, stride=2)
        self.register_buffer('aspect_penalty', torch.tensor(0.5))
        self.input_shapes = []

    def extract_feat(self, batch_inputs):
        return (self.backbone(batch_inputs),)

    def _forward(self, batch_inputs, batch_data_samples=None):
        return self.extract_feat(batch_inputs)

    def loss(self, batch_inputs, batch_data_samples):
        features = self.extract_feat(batch_inputs)[0]
        return dict(loss_cls=(features * torch.rand(8, 1, 1)).square().mean())

    def predict(self, batch_inputs, batch_data_samples, rescale=True):
        self.extract_feat(batch_inputs)
        self.input_shapes.append(tuple(batch_inputs.shape))
        for image, sample in zip(batch_inputs, batch_data_samples, strict=True):
            rows = []
            for label, channel in enumerate((2, 1)):
                mask = (image[channel] > 128).numpy().astype(np.uint8)
                for x, y, w, h, _ in cv2.connectedComponentsWithStats(mask)[2][1:].tolist():
                    score = 0.99 * math.exp(-2 * math.log2(math.sqrt(w * h) / 40) ** 2)
                    score *= math.exp(-float(self.aspect_penalty) * math.log2(w / h) ** 2)
                    rows += [[x, y, x + w, y + h, score, label]] * (score > 0.05)
            table = torch.tensor(rows).reshape(-1, 6)
            scale = torch.tensor(sample.scale_factor).repeat(2) if rescale else 1
            sample.pred_instances = InstanceData(
                bboxes=table[:, :4] / scale, scores=table[:, 4], labels=table[:, 5].long()
            )
        return batch_data_samples


def write_detector(directory, classes=CLASSES):
    """Write a ``SquareDetector``'s config and checkpoint, and return their paths."""
    (directory / 'stock.py').write_text(CONFIG)
    model = SquareDetector({}, None)
    meta = dict(dataset_meta=dict(classes=classes))
    torch.save(dict(state_dict=model.state_dict(), meta=meta), directory / 'stock.pth')
    return directory / 'stock.py', directory / 'stock.pth'


def write_frames(directory, red, green=None, frames=8):
    """Write 640 x 512 frames, and their COCO file next to ``directory``.

    ``red`` and ``green`` are the mean side lengths at the detector's test size, 320 x 256.
    """
    directory.mkdir()
    rng, images, annotations = np.random.default_rng(0), [], []
    for index in range(frames):
        image = np.zeros((512, 640, 3), np.uint8)
        for column in range(2):
            for label, (size, top) in enumerate(((red, 30), (green or red, 280))):
                side = round(2 * size * rng.uniform(0.9, 1.1))
                x, y = 320 * column + int(rng.integers(20, 60)), top + int(rng.integers(20))
                image[y : y + side, x : x + side, 2 - label] = 255
                annotations.append(
                    dict(image_id=index, category_id=label + 7, bbox=[x, y, side, side])
                )
        cv2.imwrite(str(directory / f'{index}.png'), image)
        images.append(dict(id=index, file_name=f'{index}.png', width=640, height=512))
    categories = [dict(id=label + 7, name=name) for label, name in enumerate(CLASSES)]
    coco = dict(images=images, annotations=annotations, categories=categories)
    directory.with_suffix('.json').write_text(json.dumps(coco))
    return directory


def write_video(path, images):
    """Write BGR frames as Motion JPEG at 10 fps, and return ``path``."""
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*'MJPG'), 10, images[0].shape[1::-1])
    for image in images:
        video.write(image)
    video.release()
    return path
