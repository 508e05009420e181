"""Apply a config's test pipeline to decoded frames."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import Compose
from mmengine.config import Config

from ..datasets.io.frame_loader import FrameLoader, split_pipeline
from ..geometry.boxes import Size
from ..utils.config_utils import get_inner_dataset, remove_annotation_transforms


class FramePipeline:
    """A test pipeline that takes an array instead of a file, and loads no annotations.

    Args:
        cfg: A config with a ``test_dataloader``.

    Attributes:
        transforms: The configs of the whole pipeline. ``FrameSource`` takes them, and applies the
            loading transforms that this class leaves out.
    """

    def __init__(self, cfg: Config) -> None:
        dataset = get_inner_dataset(cfg.test_dataloader)
        self.transforms = remove_annotation_transforms(dataset.pipeline)
        loader = FrameLoader(self.transforms)
        load_array = dict(type='mmdet.LoadImageFromNDArray', to_float32=loader.to_float32)
        self._transform = Compose([load_array, *split_pipeline(self.transforms)[1]])
        # A transform may accept only one channel count or type, which only a frame shows for sure.
        is_color = loader.flags & (cv2.IMREAD_COLOR | cv2.IMREAD_ANYCOLOR)
        self._channel_shape: tuple[int, ...] = (3,) if is_color else ()
        self._dtype: np.dtype = np.dtype(np.uint8)
        self._get_geometry = cache(self._measure_geometry)

    def __call__(self, image: np.ndarray) -> dict[str, list[Any]]:
        """Transform one frame.

        Args:
            image: The output of the loading transforms, by default BGR of shape (H, W, 3).

        Returns:
            A batch of size 1 for ``test_step``, with ``inputs`` and ``data_samples``.
        """
        self._channel_shape, self._dtype = image.shape[2:], image.dtype
        return {key: [value] for key, value in self._transform(dict(img=image, img_id=0)).items()}

    def get_scale_factor(self, size: Size) -> tuple[float, float]:
        """Get the factors by which the pipeline resizes a frame.

        Args:
            size: The frame's (height, width).

        Returns:
            The (x, y) scale factors.
        """
        return self._get_geometry(size)[0]

    def get_resized_size(self, size: Size) -> Size:
        """Get the size of a frame after resizing, without padding.

        Args:
            size: The frame's (height, width).

        Returns:
            The resized (height, width).
        """
        scale_x, scale_y = self.get_scale_factor(size)
        return round(size[0] * scale_y), round(size[1] * scale_x)

    def get_padded_size(self, size: Size) -> Size:
        """Get the size of the pipeline's output, with the padding of any ``Pad`` transform.

        Args:
            size: The frame's (height, width).

        Returns:
            The output (height, width), before the data preprocessor pads it.
        """
        return self._get_geometry(size)[1]

    def _measure_geometry(self, size: Size) -> tuple[Any, Any]:
        data = self(np.zeros((*size, *self._channel_shape), self._dtype))
        scale_factor = data['data_samples'][0].get('scale_factor', (1.0, 1.0))
        return tuple(scale_factor), tuple(data['inputs'][0].shape[1:])
