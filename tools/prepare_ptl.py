"""Build the PTL paper's splits from the VisDrone, Okutama-Action and ICG downloads."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from dataset_converters.preparation import (
    DatasetRecipe,
    convert_to_coco,
    link_split,
    run_preparation,
    split_images,
)

from mmgeoshift.datasets.converters.files import require_paths

_ICG_SIZES = dict(train=320, test=80)


def prepare_visdrone(root: Path, out: Path, seed: int) -> None:
    """Write VisDrone-DET train and test-dev, with pedestrian and people merged into person.

    Args:
        root: The download directory.
        out: The output directory.
        seed: Unused.
    """
    for split, name in dict(train='train', test='test-dev').items():
        directory = require_paths(root, f'VisDrone2019-DET-{name}')[0]
        coco = convert_to_coco('visdrone', directory, classes=['person=pedestrian,people'])
        link_split(coco, coco['images'], directory, out / 'visdrone' / split)


def prepare_okutama(root: Path, out: Path, seed: int) -> None:
    """Write every tenth frame of the official splits.

    Args:
        root: The download directory.
        out: The output directory.
        seed: Unused.
    """
    for split in ('train', 'test'):
        directory = require_paths(root, f'{split}SetFrames', f'{split}*')[0]
        coco = convert_to_coco('okutama', directory, classes=['person=Person'])
        images = [image for image in coco['images'] if int(Path(image['file_name']).stem) % 10 == 0]
        link_split(coco, images, directory, out / 'okutama' / split)


def prepare_icg(root: Path, out: Path, seed: int) -> None:
    """Split the official training set into its first 320 images and the other 80.

    Args:
        root: The download directory.
        out: The output directory.
        seed: Unused.
    """
    coco = convert_to_coco('icg', root, classes=['person'])
    images = sorted(coco['images'], key=lambda image: image['file_name'])
    for split, subset in split_images(images, _ICG_SIZES, root).items():
        link_split(coco, subset, root, out / 'icg' / split)


RECIPES = dict(
    visdrone=DatasetRecipe(
        prepare_visdrone,
        ['visdrone'],
        'VisDrone2019-DET-train/ and -test-dev/',
        dict(train=6471, test=1610),
    ),
    okutama=DatasetRecipe(
        prepare_okutama,
        ['okutama'],
        'TrainSetFrames/ and TestSetFrames/',
        dict(train=None, test=None),
    ),
    icg=DatasetRecipe(prepare_icg, ['icg'], 'training_set/', _ICG_SIZES),
)


def main(argv: Sequence[str] | None = None) -> None:
    """Prepare the datasets that the command line names.

    Args:
        argv: The arguments, or None for ``sys.argv``.
    """
    run_preparation(argparse.ArgumentParser(description=__doc__), RECIPES, 'data/ptl', argv)


if __name__ == '__main__':
    main()
