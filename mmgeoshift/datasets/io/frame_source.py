"""Read unlabelled frames from images, multi-page TIFF files, videos and directories of them."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from ...structures.annotated_image import AnnotatedImage
from ...utils.errors import GeoShiftError
from .frame import Frame
from .frame_loader import FrameLoader, build_mapped_pipeline
from .frame_sampling import FrameSampler
from .image_files import IMAGE_SUFFIXES, VIDEO_SUFFIXES, list_files
from .images import (
    check_readable,
    describe_unread_frames,
    format_file_errors,
    get_error_cause,
    list_pages,
)
from .intensity import IntensityRange, estimate_intensity_range, map_intensity_range
from .video import VideoFrame, VideoReader

RANGE_FRAME_COUNT = 256


@dataclass(frozen=True)
class _FrameEntry:
    """A frame whose pixels are read on demand. ``index`` is None for a file of one image."""

    path: str
    read: Callable[[], np.ndarray]
    index: int | None = None
    timestamp: float | None = None


class FrameSource:
    """An iterable of frames. The constructor checks that at least one frame can be read.

    Args:
        paths: One or several directories, images or videos.
        pipeline: The detector's test pipeline, whose loading transforms are applied.
        names: Read only these images, relative to the one directory in ``paths``, as one
            frame each.

    Attributes:
        inputs: The absolute ``paths``.
        root: The directory that the names of frames are relative to.
        files: The image and video files, in reading order.
        is_single_file: Whether ``paths`` is one image or one video.
        videos: The reader of each video that could be opened, by path.
        length: The number of frames, for progress bars. For a video it is an estimate.
        first: The first readable frame.
        intensity_range: The values that are mapped to 0-255 for an 8-bit detector, or None. It
            comes from the pipeline, or is estimated when the first deeper image is read.
    """

    def __init__(
        self,
        paths: str | Path | Sequence[str | Path],
        pipeline: Sequence[Any] = (),
        names: Sequence[str] | None = None,
    ) -> None:
        paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        if not paths:
            raise GeoShiftError('The footage must be at least one directory, image or video')
        self._label = ', '.join(map(str, paths)) if len(paths) <= 3 else f'{paths[0]}, ...'
        self.loader = FrameLoader(pipeline)
        self.intensity_range: IntensityRange | None = self.loader.intensity_range
        self._is_range_known = self.intensity_range is not None
        self._decode_errors: dict[str, str] = {}
        self._other_files: dict[str, str] = {}
        self._pages: dict[str, list[int]] = {}
        self.videos: dict[str, VideoReader] = {}

        inputs = [Path(os.path.abspath(os.path.expanduser(path))) for path in paths]
        for path, absolute_path in zip(paths, inputs, strict=True):
            if not (path and absolute_path.exists()):
                raise GeoShiftError(f'{path}: no such directory, image or video')
        self.inputs = list(map(str, inputs))
        self.root = os.path.commonpath(path if path.is_dir() else path.parent for path in inputs)
        self.is_single_file = len(inputs) == 1 and not inputs[0].is_dir()
        if names is None:
            self.files = self._list_files(inputs)
            for file in self.files:
                self._read_header(file)
        else:
            self.files = [os.path.join(self.root, name) for name in names]
        self.length = sum(map(self._estimate_length, self.files))
        if (first := next(iter(self), None)) is None:
            if self.is_single_file and (cause := self._decode_errors.get(self.files[0])):
                raise GeoShiftError(f'{self._label}: {cause}')
            details = format_file_errors(self.skipped)
            raise GeoShiftError(f'{self._label}: no frame can be read:{details}')
        self.first = first

    @classmethod
    def from_samples(
        cls, samples: Sequence[AnnotatedImage], pipeline: Sequence[Any] = ()
    ) -> FrameSource:
        """Open the files of labelled images, and apply :meth:`check_images` to them.

        Args:
            samples: At least one annotated image.
            pipeline: As for the constructor.
        """
        paths = [os.path.abspath(sample.path) for sample in samples]
        frames = cls(os.path.dirname(paths[0]), pipeline, paths)
        frames.check_images(samples)
        return frames

    @property
    def paths(self) -> list[str]:
        """The image files."""
        return [file for file in self.files if not self._is_video(file)]

    @property
    def skipped(self) -> dict[str, str]:
        """The reason for each skipped file, by name. Decode errors appear once frames are read."""
        reasons = self._decode_errors | self._other_files
        return {self.get_name(path): reason for path, reason in reasons.items()}

    @property
    def notice(self) -> str | None:
        """A sentence for the user if ``intensity_range`` was estimated, or else None."""
        if self.intensity_range in (None, self.loader.intensity_range):
            return None
        return (
            'The footage has more than 8 bits (16-bit or float), and the detector takes 8. The '
            'range in use, {:g} to {:g}, is mapped to 0-255.'.format(*self.intensity_range or ())
        )

    def __iter__(self) -> Iterator[Frame]:
        return filter(None, map(self._load_frame, self._iter_entries()))

    def sample(self, count: int) -> list[Frame]:
        """Sample evenly spaced frames that are neither blank nor repeated.

        Args:
            count: The maximum number of frames. At most twice as many are held in memory.

        Returns:
            The frames, in order. There is at least one.

        Raises:
            GeoShiftError: If all frames are blank, or the others are copies of one frame.
        """
        # A second frame shows that the footage is not frozen.
        sampler = FrameSampler(max(count, 2))
        lazy_frames = (partial(self._load_frame, entry) for entry in self._iter_entries())
        if self.videos:  # The frame count may be wrong, and seeking is inexact.
            frames = sampler.sample_stream(lazy_frames)
        else:
            frames = sampler.sample_sequence(list(lazy_frames))
        blank_count, repeat_count = sampler.rejected['blank'], sampler.rejected['repeated']
        if not frames or (len(frames) == 1 and repeat_count):
            raise GeoShiftError(
                f'{self._label}: no usable frames: {blank_count} are blank, and '
                f'{repeat_count + len(frames)} are one repeated image'
            )
        return frames[:count]

    def load_image(self, sample: AnnotatedImage) -> np.ndarray:
        """Load a labelled image with the loader and the intensity mapping of this footage.

        Args:
            sample: The annotated image. Pixels that it holds in memory are returned unchanged.

        Returns:
            The image, in the form of ``Frame.image``.
        """
        if sample.image is not None:
            return sample.image
        image = self._map_intensity(self.loader.read(sample.path))
        if (size := image.shape[:2]) != sample.size:
            hint = ' They may ignore its EXIF rotation.' * (size == sample.size[::-1])
            raise GeoShiftError(
                f'{sample.path}: {self.loader.name} gives {size[1]} x {size[0]}, and its labels '
                f'are for {sample.size[1]} x {sample.size[0]}.{hint}'
            )
        return image

    def check_images(self, samples: Sequence[AnnotatedImage]) -> None:
        """Raise ``GeoShiftError`` unless :meth:`load_image` succeeds for all ``samples``."""
        by_path = {sample.path: sample for sample in samples}
        for sample in samples[:1]:  # Any estimate of the range must precede the threads.
            with suppress(GeoShiftError):
                self.load_image(sample)
        check_readable(list(by_path), lambda path: self.load_image(by_path[path]))

    def check_bit_depth(self, location: str) -> None:
        """Reject raw frames that the pipeline itself would reduce to a few grey levels.

        Args:
            location: The directory or config key of the frames, for the error message.
        """
        if self.notice and self.intensity_range:
            loading = [dict(type='LoadImageFromFile', color_type=self.loader.flags)]
            raise GeoShiftError(
                f'{location}: the images have more than 8 bits, and the pipeline keeps only '
                'the upper 8. Start the test pipeline, and any pipeline of these images, with '
                f'{build_mapped_pipeline(loading, self.intensity_range)}'
            )

    def get_fingerprint(self) -> list[tuple[str, int]]:
        """Identify the input without reading it.

        Returns:
            The name and size in bytes of each file.
        """
        files = filter(os.path.exists, self.files)
        return [(self.get_name(path), os.path.getsize(path)) for path in files]

    def get_name(self, path: str) -> str:
        """Return ``path`` relative to ``root``, with forward slashes."""
        return Path(os.path.relpath(path, self.root)).as_posix()

    def _list_files(self, inputs: Sequence[Path]) -> list[str]:
        files: list[str] = []
        earlier_files: set[str] = set()
        for path in inputs:
            listed = self._list_directory(str(path)) if path.is_dir() else [str(path)]
            if len(inputs) > 1:  # The inputs may overlap.
                listed = [file for file in listed if os.path.realpath(file) not in earlier_files]
                earlier_files.update(map(os.path.realpath, listed))
            files += listed
        self._other_files = {
            path: reason
            for path, reason in self._other_files.items()
            if not earlier_files or os.path.realpath(path) not in earlier_files
        }
        return files

    def _list_directory(self, directory: str) -> list[str]:
        suffixes, skipped = IMAGE_SUFFIXES + VIDEO_SUFFIXES, dict[str, str]()
        files = list_files(directory, suffixes, skipped)
        if not files and self.loader.is_custom:  # It may read a format of its own, such as .npy.
            skipped.clear()
            files = list_files(directory, ('',), skipped)
        if not files:
            raise GeoShiftError(f'{directory}: holds no images or videos ({" ".join(suffixes)})')
        self._other_files |= skipped
        return files

    def _is_video(self, path: str) -> bool:
        if self.loader.is_custom:
            return path.lower().endswith(VIDEO_SUFFIXES)
        return not path.lower().endswith(IMAGE_SUFFIXES)

    def _read_header(self, path: str) -> None:
        if self.loader.is_custom:
            if self._is_video(path):
                raise GeoShiftError(
                    f'{path}: the loading transform {self.loader.name} reads image files, and '
                    'cannot be applied to video frames. Extract the frames as image files.'
                )
            return
        with self._record_error(path):
            if self._is_video(path):
                self.videos[path] = VideoReader(path)
            elif len(pages := list_pages(path)) > 1:
                self._pages[path] = pages
            return
        self._pages[path] = []  # The header is unreadable, so the file has no frames.

    def _estimate_length(self, path: str) -> int:
        if path in self.videos:
            return self.videos[path].estimated_length
        return len(self._pages.get(path, [0]))

    def _iter_entries(self) -> Iterator[_FrameEntry]:
        for path in self.files:
            if video := self.videos.get(path):
                with self._record_error(path):
                    for frame in video:
                        read = partial(self._read_video_frame, frame, path)
                        yield _FrameEntry(path, read, frame.index, frame.timestamp)
                if video.damage:
                    self._decode_errors[path] = video.damage
            elif path in self._pages:
                for page in self._pages[path]:
                    yield _FrameEntry(path, partial(self.loader.read, path, page), page)
            else:
                yield _FrameEntry(path, partial(self.loader.read, path))

    def _read_video_frame(self, frame: VideoFrame, path: str) -> np.ndarray:
        return self.loader.convert_channels(frame.to_array(), path)

    def _load_frame(self, entry: _FrameEntry) -> Frame | None:
        file, is_page = self.get_name(entry.path), entry.path in self._pages
        with self._record_error(entry.path, f'#{entry.index}' * is_page):
            image = self._map_intensity(entry.read())
            frame = Frame(file, image, file, entry.index or 0, entry.timestamp)
            if entry.index is None:
                if description := describe_unread_frames(entry.path):
                    self._decode_errors[entry.path] = description
                return frame
            prefix = f'{file}#' if is_page or not self.is_single_file else ''
            return replace(frame, name=f'{prefix}{entry.index}')
        return None

    @contextmanager
    def _record_error(self, path: str, suffix: str = '') -> Iterator[None]:
        try:
            yield
        except GeoShiftError as error:
            self._decode_errors[path + suffix] = get_error_cause(error, path)

    def _map_intensity(self, image: np.ndarray) -> np.ndarray:
        if image.dtype == np.uint8 or not self.loader.is_8_bit:
            return image
        if not self._is_range_known:
            # One range for all frames keeps an object's brightness constant, and can be deployed.
            images = chain([image], self._iter_deep_images())
            self.intensity_range, self._is_range_known = estimate_intensity_range(images), True
        if self.intensity_range is None and image.dtype == np.uint16:
            return (image >> 8).astype(np.uint8)
        return map_intensity_range(image, *(self.intensity_range or (0, 2**16 - 1)))

    def _iter_deep_images(self) -> Iterator[np.ndarray]:
        step = max(1, self.length // RANGE_FRAME_COUNT)
        for entry in islice(self._iter_entries(), 0, None, step):
            with suppress(GeoShiftError):  # It is recorded when the frame itself is loaded.
                if (image := entry.read()).dtype != np.uint8:
                    yield image
