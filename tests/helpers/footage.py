"""Videos, raw frames and loading transforms, as cameras and users produce them."""

from fractions import Fraction

import av
import cv2
import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmdet.registry import TRANSFORMS

RAW_OFFSET = 7680


@TRANSFORMS.register_module()
class LoadRawCounts(LoadImageFromFile):
    """A user's loader of 16-bit images or .npy files."""

    def transform(self, results):
        path = results['img_path']
        raw = np.load(path) if path.endswith('.npy') else cv2.imread(path, cv2.IMREAD_UNCHANGED)
        image = np.clip(raw.astype(int) - RAW_OFFSET, 0, 255).astype(np.uint8)
        return dict(results, img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])


def make_square_frame(index):
    """Return a 64 x 160 frame with a red square at x = 10 + 2 * index."""
    image = np.zeros((64, 160, 3), np.uint8)
    image[10:30, 10 + 2 * index : 30 + 2 * index, 2] = 255
    return image


def get_square_index(image):
    """Invert ``make_square_frame``."""
    return round((np.argmax(image[20, :, 2] > 128) - 10) / 2)


def encode_video(path, images, times=None, codec='libx264', pix_fmt='yuv420p', setup=None):
    """Write BGR or 16-bit grey frames at 10 fps, or at ``times`` in tenths of a second."""
    options = dict(live=str(int(path.stem == 'live')), cluster_time_limit='500')
    with av.open(str(path), 'w', options=options if path.suffix == '.mkv' else {}) as container:
        stream = container.add_stream(codec, rate=10, options=dict(g='10'))
        context = stream.codec_context
        context.height, context.width = images[0].shape[:2]
        context.pix_fmt = pix_fmt
        if setup:
            setup(stream)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, 'bgr24' if image.ndim == 3 else 'gray16le')
            frame.pts, frame.time_base = times[index] if times else index, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
