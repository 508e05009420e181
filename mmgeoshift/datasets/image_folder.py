"""A dataset of unlabelled images."""

import logging
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS
from mmengine.logging import print_log

from ..utils.errors import GeoShiftError
from .io.frame_loader import FrameLoader
from .io.frame_sampling import sample_indices
from .io.frame_source import RANGE_FRAME_COUNT, FrameSource
from .io.image_files import list_images
from .io.images import describe_unread_frames, find_unreadable_images, format_file_errors


@DATASETS.register_module()
class ImageFolder(BaseDetDataset):
    """All readable images below ``data_root``, without annotations or classes.

    It takes the arguments of ``BaseDetDataset``.
    """

    def load_data_list(self) -> list[dict[str, Any]]:
        """List the readable images, and log the skipped files."""
        other_files: dict[str, str] = {}
        paths = list_images(str(self.data_root or ''), other_files)
        errors = find_unreadable_images(paths, FrameLoader(self.pipeline.transforms).read)
        if len(errors) == len(paths):
            details = format_file_errors(errors)
            raise GeoShiftError(f'{self.data_root}: no image can be read:{details}')
        readable = [path for path in paths if path not in errors]
        self._check_bit_depth(readable)
        partly_read = {path: text for path in readable if (text := describe_unread_frames(path))}
        if skipped := errors | partly_read | other_files:
            message = f'Skipped files: {len(skipped)}{format_file_errors(skipped)}'
            print_log(message, 'current', logging.WARNING)
        return [dict(img_path=path, img_id=i, instances=[]) for i, path in enumerate(readable)]

    def _check_bit_depth(self, paths: list[str]) -> None:
        """Reject raw frames that an 8-bit loader would reduce to a few grey levels."""
        sampled = [paths[index] for index in sample_indices(len(paths), RANGE_FRAME_COUNT)]
        FrameSource(sampled, self.pipeline.transforms).check_bit_depth(str(self.data_root))
