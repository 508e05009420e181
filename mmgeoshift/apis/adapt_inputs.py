"""Load and validate the labelled images that ``adapt`` is given."""

from collections.abc import Sequence
from pathlib import Path

from ..datasets.io.coco import read_coco
from ..datasets.io.frame_sampling import sample_indices
from ..structures.annotated_image import AnnotatedImage
from ..utils.errors import GeoShiftError

# A run with the default Effort draws fewer source crops than this.
_MAX_SOURCE_IMAGES = 2000


def load_samples(
    option: str,
    ann_file: str | Path | None,
    image_dir: str | Path | None,
    classes: Sequence[str],
    labels: Sequence[int],
    unmatched: dict[str, dict[str, int]],
) -> list[AnnotatedImage]:
    """Read the COCO file of an option, without decoding its images.

    Args:
        option: The option's name, for messages.
        ann_file: The COCO file, if given.
        image_dir: Its image directory, if given.
        classes: The detector's class names.
        labels: The selected classes, of which the file must have a box.
        unmatched: Receives, under ``option``, the box counts of categories that match no class.

    Returns:
        The images, or an empty list if the option is absent.
    """
    if ann_file is None and image_dir is None:
        return []
    if ann_file is None or image_dir is None:
        raise GeoShiftError(f'{option} and {option}-images must be given together')
    samples = read_coco(ann_file, image_dir, classes, unmatched.setdefault(option, {}))
    if option == '--source':
        samples = [samples[index] for index in sample_indices(len(samples), _MAX_SOURCE_IMAGES)]
    if not any(label in labels for sample in samples for label in sample.labels.tolist()):
        raise GeoShiftError(
            f'{ann_file}: contains no box of {[classes[label] for label in labels]}'
        )
    return samples
