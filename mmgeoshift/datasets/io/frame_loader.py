"""Load pixels as the first transforms of a detector's pipeline do."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from mmcv.image.io import imread_flags
from mmcv.transforms import Compose, LoadImageFromFile
from mmdet.datasets.transforms import LoadImageFromNDArray

from ...utils.config_utils import get_type_name
from ...utils.errors import GeoShiftError
from .images import check_image_file, check_pixel_limit, read_image, read_page
from .intensity import IntensityRange

MAPPING_TYPE = 'MapIntensityRange'
# Above this, resizing to a test size rounds the shorter side to a few pixels, or to none.
MAX_ASPECT_RATIO = 200


def split_pipeline(pipeline: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Separate the transforms that produce an image's pixels from those that follow.

    Args:
        pipeline: Transforms or their configs.

    Returns:
        The first transform with any ``Load*`` or ``MapIntensityRange`` directly after it, and
        the others, which include those that load annotations.
    """
    count = 1
    for name in map(_get_transform_name, pipeline[1:]):
        if name != MAPPING_TYPE and (not name.startswith('Load') or 'Annotations' in name):
            break
        count += 1
    return list(pipeline[:count]), list(pipeline[count:])


def build_mapped_pipeline(pipeline: Sequence[Any], intensity_range: IntensityRange) -> list[Any]:
    """Make an 8-bit pipeline keep the bit depth of a file, and map a range of it to 0-255.

    Args:
        pipeline: Transform configs that start with ``LoadImageFromFile``.
        intensity_range: The values that become 0 and 255.

    Returns:
        The new configs. They load 8-bit files as before.
    """
    (load, *_), others = split_pipeline(pipeline)
    # MapIntensityRange recognizes 8-bit images by their type, and only OpenCV takes flags.
    load = {key: load[key] for key in load if key not in ('to_float32', 'imdecode_backend')}
    flags = FrameLoader([load]).flags
    load['color_type'] = _keep_depth(flags)
    low, high = intensity_range
    mapping = dict(type=MAPPING_TYPE, low=low, high=high, to_color=bool(flags & cv2.IMREAD_COLOR))
    return [load, mapping, *others]


def _keep_depth(flags: int) -> int:
    if flags & cv2.IMREAD_ANYDEPTH and flags & cv2.IMREAD_ANYCOLOR:
        return flags
    if flags & cv2.IMREAD_COLOR:  # OpenCV cannot decode a grey float TIFF file to colour.
        flags = flags & ~cv2.IMREAD_COLOR | cv2.IMREAD_ANYCOLOR
    return flags | cv2.IMREAD_ANYDEPTH


def _get_transform_name(transform: Any) -> str:
    return get_type_name(transform) if isinstance(transform, Mapping) else type(transform).__name__


class FrameLoader:
    """The loading transforms of a pipeline, applied to image files and video frames.

    Args:
        pipeline: The whole pipeline. Defaults to ``LoadImageFromFile``.

    Attributes:
        name: The names of the loading transforms.
        is_custom: Whether they are the user's own, which take nothing but a path.
        flags: The ``cv2.imdecode`` flags that give the channels and rotation it produces.
        to_float32: Whether a stock loader casts its result. :meth:`read` does not.
        intensity_range: The range of the pipeline's ``MapIntensityRange``, if it has one.
        is_8_bit: Whether the detector is known to take 8-bit images.
    """

    def __init__(self, pipeline: Sequence[Any] = ()) -> None:
        loading = split_pipeline(pipeline)[0] or [LoadImageFromFile()]
        names = [_get_transform_name(transform) for transform in loading]
        self.name = ' + '.join(names)
        try:
            self._transform = Compose(loading)
        except (KeyError, TypeError) as error:
            raise GeoShiftError(f'{self.name}: the transform cannot be built: {error}') from error
        load, *others = self._transform.transforms
        is_stock = type(load) in (LoadImageFromFile, LoadImageFromNDArray)
        self.is_custom = not is_stock or names[1:] not in ([], [MAPPING_TYPE])
        self.flags, self.to_float32, self._uses_opencv = cv2.IMREAD_COLOR, False, False
        self.intensity_range: IntensityRange | None = None
        if not self.is_custom:
            self.flags = imread_flags.get(load.color_type, load.color_type)
            if not isinstance(self.flags, int):
                raise GeoShiftError(f'{self.name}: unknown color_type={load.color_type!r}')
            self.to_float32, self._uses_opencv = load.to_float32, load.imdecode_backend == 'cv2'
            for mapping in others:
                self.intensity_range = mapping.low, mapping.high
                if mapping.to_color:
                    ignored = self.flags & cv2.IMREAD_IGNORE_ORIENTATION
                    self.flags = cv2.IMREAD_COLOR | ignored
        keeps_depth = self.is_custom or self.flags & cv2.IMREAD_ANYDEPTH
        self.is_8_bit = bool(self.intensity_range or not keeps_depth)

    def read(self, path: str, page: int | None = None) -> np.ndarray:
        """Read an image file. A stock loader keeps the bit depth, for the caller to map.

        Args:
            path: The image file.
            page: The page of a multi-page TIFF file. A custom loader takes none.

        Returns:
            The image, of shape (H, W) or (H, W, C).
        """
        if self.is_custom:
            return _check_shape(self._run_transforms(path), path)
        # OpenCV scales a 10-bit AVIF photograph to 8 bits correctly.
        flags = self.flags if path.lower().endswith('.avif') else _keep_depth(self.flags)
        image = read_image(path, flags) if page is None else read_page(path, page, flags)
        if (
            page is None
            and not self._uses_opencv
            and (image.dtype == np.uint8 or not self.is_8_bit)
        ):
            image = self._run_transforms(path)  # Decoders differ in rounding and channel order.
        return self.convert_channels(image, path)

    def convert_channels(self, image: np.ndarray, path: str) -> np.ndarray:
        """Check a decoded frame's shape, and give it the channels that ``color_type`` asks for.

        Args:
            image: Grey (H, W) or BGR (H, W, 3).
            path: Its file, for error messages.

        Returns:
            The image, with the same bit depth.
        """
        _check_shape(image, path)
        is_color = bool(self.flags & cv2.IMREAD_COLOR)
        if self.flags & cv2.IMREAD_ANYCOLOR or is_color == (image.ndim == 3):
            return image
        return cv2.merge([image] * 3) if is_color else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)

    def _run_transforms(self, path: str) -> np.ndarray:
        check_image_file(path)
        try:
            results = self._transform(dict(img_path=path, img_id=0))
            image = results['img']
            height, width = image.shape[:2]
        except Exception as error:  # A user's transform may raise anything.
            cause = f'{type(error).__name__}: {error}'
            raise GeoShiftError(f'{path}: {self.name} cannot load it. {cause}') from error
        if 'scale_factor' in results:
            raise GeoShiftError(f'{path}: {self.name} sets scale_factor. Leave that to Resize.')
        check_pixel_limit(height, width, path)
        return image


def _check_shape(image: np.ndarray, path: str) -> np.ndarray:
    height, width = image.shape[:2]
    if max(height, width) > MAX_ASPECT_RATIO * min(height, width):
        raise GeoShiftError(
            f'{path}: {width} x {height} is above the aspect ratio limit of {MAX_ASPECT_RATIO}'
        )
    return image
