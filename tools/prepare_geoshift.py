"""Build the GeoShift paper's splits from the Cityscapes, KITTI and MOT20 downloads."""

import argparse
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dataset_converters.preparation import (
    DatasetRecipe,
    convert_to_coco,
    link_split,
    run_preparation,
    split_images,
)

from mmgeoshift.datasets.converters.files import require_paths
from mmgeoshift.datasets.io.coco import read_coco
from mmgeoshift.datasets.io.images import check_readable
from mmgeoshift.datasets.synthetic.reprojection import Reprojection, write_reprojected_split
from mmgeoshift.geometry.lenses import Tilt

# The paper's numbers of training and validation images (Sec. 5.1).
SIZES = dict(
    cityscapes=dict(train=2975, val=500),
    kitti=dict(train=5684, val=1000),
    mot20=dict(train=2000, val=782),
)
KITTI_FOV, KITTI_CROPS = 90, (50, 70, 80)


def prepare_cityscapes(root: Path, out: Path, seed: int) -> None:
    """Write the official splits with the classes car and person.

    Args:
        root: The download directory.
        out: The output directory.
        seed: Unused.
    """
    for split in SIZES['cityscapes']:
        coco = convert_to_coco('cityscapes', root, classes=['car', 'person'], split=split)
        link_split(coco, coco['images'], root, out / 'cityscapes' / split)


def prepare_kitti(root: Path, out: Path, seed: int) -> None:
    """Split the frames with a car at random, and write them uncropped and cropped.

    Args:
        root: The download directory.
        out: The output directory.
        seed: The seed of the split.
    """
    coco = convert_to_coco('kitti', root, classes=['car'])
    ids_with_cars = {record['image_id'] for record in coco['annotations'] if not record['iscrowd']}
    images = [image for image in coco['images'] if image['id'] in ids_with_cars]
    # A hash gives the same order in every version of Python.
    images.sort(key=lambda i: hashlib.sha256(f'{seed} {_get_stem(i)}'.encode()).digest())
    check_readable([str(root / image['file_name']) for image in images])
    for split, subset in split_images(images, SIZES['kitti'], root).items():
        uncropped = out / f'kitti{KITTI_FOV}' / split
        link_split(coco, sorted(subset, key=_get_stem), root, uncropped)
        samples = read_coco(f'{uncropped}.json', uncropped, ['car'])
        for fov in KITTI_CROPS:
            print(f'Cropping {len(samples)} frames to {fov} degrees')
            crop = Reprojection(Tilt(), KITTI_FOV, fov)
            write_reprojected_split(samples, ['car'], crop, out / f'kitti{fov}' / split)


def prepare_mot20(root: Path, out: Path, seed: int) -> None:
    """Split the sequence MOT20-02 by time.

    Args:
        root: The download directory.
        out: The output directory.
        seed: Unused.
    """
    sequence = require_paths(root, 'train/MOT20-02', 'MOT20-02')[0]
    coco = convert_to_coco('mot', sequence, classes=['person=pedestrian'])
    for split, subset in split_images(coco['images'], SIZES['mot20'], root).items():
        link_split(coco, subset, sequence, out / 'mot20' / split)


_KITTI_DIRECTORIES = [f'kitti{fov}' for fov in (KITTI_FOV, *KITTI_CROPS)]
RECIPES = dict(
    cityscapes=DatasetRecipe(
        prepare_cityscapes, ['cityscapes'], 'gtFine/ and leftImg8bit/', SIZES['cityscapes']
    ),
    kitti=DatasetRecipe(prepare_kitti, _KITTI_DIRECTORIES, 'training/', SIZES['kitti']),
    mot20=DatasetRecipe(prepare_mot20, ['mot20'], 'train/MOT20-02/', SIZES['mot20']),
)


def _get_stem(image: dict[str, Any]) -> str:
    return Path(image['file_name']).stem


def main(argv: Sequence[str] | None = None) -> None:
    """Prepare the datasets that the command line names.

    Args:
        argv: The arguments, or None for ``sys.argv``.
    """
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--seed', type=int, default=0, help="chooses KITTI's split")
    run_preparation(parser, RECIPES, 'data/geoshift', argv)


if __name__ == '__main__':
    main()
