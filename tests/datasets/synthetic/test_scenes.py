import math

import numpy as np

from mmgeoshift.datasets.synthetic.scenes import render_scene
from mmgeoshift.geometry import PinholeCamera


def test_boxes_scale_with_focal_length_ratio():
    ratio, compared_count = math.tan(math.radians(25)), 0
    centre = np.array([320, 128, 320, 128])
    for seed in range(5):
        narrow, wide = (render_scene(PinholeCamera(640, 256, fov), seed)[1] for fov in (50, 90))
        for *box, _, iscrowd in narrow:
            if not iscrowd and 0 < box[0] < box[2] < 640:
                expected = (np.array(box) - centre) * ratio + centre
                assert min(np.abs(expected - other[:4]).max() for other in wide) < 2
                compared_count += 1
    assert compared_count > 5
