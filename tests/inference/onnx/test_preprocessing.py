import numpy as np
import pytest
import torch

from mmgeoshift.inference import FramePipeline
from tests.helpers.exportable import build_config

preprocessing = pytest.importorskip(
    'mmgeoshift.inference.onnx.preprocessing', reason='needs the extra [onnx]'
)


@pytest.mark.parametrize('backend', ['cv2', 'pillow'])
@pytest.mark.parametrize('scale', [(37, 23), (150, 40), (201, 133)])
def test_image_is_within_one_grey_level_of_pipeline(backend, scale):
    resize = dict(type='Resize', scale=scale, backend=backend)
    pad = dict(type='Pad', size_divisor=32, pad_val=dict(img=(114, 50, 200)))
    pipeline = FramePipeline(build_config({}, resize, pad))
    image = np.random.default_rng(0).integers(256, size=(75, 110, 3), dtype=np.uint8)
    actual = torch.from_numpy(image).float().permute(2, 0, 1)[None]
    for step in preprocessing.build_preprocessing(pipeline, image.shape[:2]):
        actual = step(actual)
    torch.testing.assert_close(actual[0], pipeline(image)['inputs'][0].float(), atol=1, rtol=0)
