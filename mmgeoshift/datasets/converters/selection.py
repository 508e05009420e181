"""Select the images and classes to convert."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...utils.class_names import match_classes, select_labels
from ...utils.errors import GeoShiftError
from .files import check_file_sizes, find_paths
from .labels import ParsedDataset
from .text_parser import read_lines


@dataclass(frozen=True)
class ClassSelection:
    """The mapping from input class names to output classes.

    Attributes:
        classes: The output class names.
        label_by_name: The index in ``classes`` of each kept input name, or None if its boxes become
            ignore regions.
    """

    classes: list[str]
    label_by_name: dict[str | None, int | None]


def select_classes(
    names: Sequence[str], requested: Sequence[str] = (), ignored: Sequence[str] = ()
) -> ClassSelection:
    """Build the class mapping.

    Args:
        names: The class names in the dataset.
        requested: The output classes, each as ``NAME`` or ``NEW=OLD,OLD``. If empty, all names that
            are not ignored.
        ignored: The names whose boxes become ignore regions.

    Returns:
        The class mapping.
    """
    assignments: list[tuple[str, int | None]] = [(name, None) for name in ignored]
    classes: dict[str, int] = {}
    for entry in requested:
        new, separator, old = (part.strip() for part in entry.partition('='))
        if not new:
            raise GeoShiftError(f'classes: {entry!r} is neither NAME nor NEW=OLD,OLD')
        sources = [name.strip() for name in old.split(',') if name.strip()] if separator else [new]
        label = classes.setdefault(new, len(classes))
        assignments += [(source, label) for source in sources]

    label_by_name = _assign_labels(names, assignments)
    if requested:
        return ClassSelection(list(classes), label_by_name)
    kept = [name for name in names if name not in label_by_name]
    return ClassSelection(kept, label_by_name | {name: i for i, name in enumerate(kept)})


def _assign_labels(
    names: Sequence[str], assignments: Sequence[tuple[str, int | None]]
) -> dict[str | None, int | None]:
    label_by_name: dict[str | None, int | None] = {None: None}
    for source, label in assignments:
        [index] = match_classes([source], names)
        if index is None:
            raise GeoShiftError(f'the labels have no class {source!r}, only {list(names)}')
        if label_by_name.setdefault(names[index], label) != label:
            raise GeoShiftError(f'the class {source!r} is given twice')
    # Other spellings are assigned last, so that naming both `car` and `Car` keeps them apart.
    for source, label in assignments:
        for index in select_labels([source], names):
            label_by_name.setdefault(names[index], label)
    return label_by_name


def select_images(dataset: ParsedDataset) -> list[Path]:
    """Select the images of ``dataset.split``.

    Args:
        dataset: The parsed dataset, which counts the other images as skipped.

    Returns:
        The images in the list of that name in ImageSets, or else those below a directory of that
        name. All images if the split is None.
    """
    if dataset.split is None:
        return list(dataset.labels)
    split = dataset.split.lower()
    list_files = find_paths(dataset.root, f'ImageSets/Main/{split}.txt', f'ImageSets/{split}.txt')
    if list_files:
        stems = {text for _, text in read_lines(check_file_sizes(list_files)[0])}
        images = [image for image in dataset.labels if image.stem in stems]
        missing = stems - {image.stem for image in images}
        dataset.skipped['listed frames with no image or no labels'] += len(missing)
    else:
        start = len(dataset.root.parts)
        images = [path for path in dataset.labels if split in map(str.lower, path.parts[start:-1])]
    if not images:
        raise GeoShiftError(
            f'split: no labelled image is in a directory {dataset.split!r}, '
            'or in a list of that name in ImageSets'
        )
    dataset.skipped['images outside the split'] += len(dataset.labels) - len(images)
    return images
