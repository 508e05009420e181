"""Shared code of the tools that build a paper's splits from downloaded datasets."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmgeoshift.apis.convert import convert
from mmgeoshift.utils.errors import GeoShiftError
from mmgeoshift.utils.fileio import write_json

Coco = dict[str, Any]
Images = Sequence[dict[str, Any]]


@dataclass(frozen=True)
class DatasetRecipe:
    """How to prepare one dataset.

    Attributes:
        prepare: Called with the download directory, the output directory and the seed.
        directories: The directories that it writes. The first has a COCO file per split.
        content: The expected content of the download directory, for the help text.
        sizes: The paper's image count by split, or None where it gives none.
    """

    prepare: Callable[[Path, Path, int], None]
    directories: Sequence[str]
    content: str
    sizes: Mapping[str, int | None]


def convert_to_coco(format: str, root: Path, **options: Any) -> Coco:
    """Convert a dataset in memory.

    Args:
        format: The annotation format.
        root: The dataset directory.
        **options: Passed to :func:`mmgeoshift.apis.convert`.

    Returns:
        The COCO content.
    """
    with tempfile.TemporaryDirectory() as directory:
        convert(format, root, path := Path(directory, 'labels.json'), **options)
        return json.loads(path.read_bytes())


def split_images(images: Images, sizes: Mapping[str, int], root: Path) -> dict[str, Images]:
    """Split images in the paper's ratio, which gives its exact counts on the full dataset.

    Args:
        images: COCO image records, in split order.
        sizes: The paper's image count of each of two splits, by name.
        root: The dataset directory, for the error message.

    Returns:
        The image records by split name.
    """
    first, second = sizes
    boundary = round(len(images) * sizes[first] / sum(sizes.values()))
    if not 0 < boundary < len(images):
        raise GeoShiftError(f'{root}: {len(images)} labelled images are too few to split')
    return {first: images[:boundary], second: images[boundary:]}


def link_split(coco: Coco, images: Images, root: Path, directory: Path) -> None:
    """Write one split as symlinks and a COCO file.

    Args:
        coco: The COCO content of the whole dataset.
        images: The image records of the split.
        root: The dataset directory.
        directory: The directory for the symlinks. The COCO file is ``{directory}.json``.
    """
    for image in images:
        link = directory / image['file_name']
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to((root / image['file_name']).resolve())
    image_ids = {image['id'] for image in images}
    annotations = [record for record in coco['annotations'] if record['image_id'] in image_ids]
    write_json(Path(f'{directory}.json'), dict(coco, images=images, annotations=annotations))


def _prepare_datasets(
    recipes: Mapping[str, DatasetRecipe], roots: dict[str, Path], out: Path, seed: int
) -> None:
    """Write each dataset atomically."""
    for name, root in roots.items():
        if not root.is_dir():
            raise GeoShiftError(f'--{name}: {root}: no such directory')
        for directory in recipes[name].directories:
            if (path := out / directory).exists():
                raise GeoShiftError(f'{path}: already exists. Remove it, or omit --{name}')
    out.mkdir(parents=True, exist_ok=True)
    for name, root in roots.items():
        print(f'Reading {root}')
        with tempfile.TemporaryDirectory(prefix='.prepare-', dir=out) as temp_dir:
            recipes[name].prepare(root, Path(temp_dir), seed)
            for directory in recipes[name].directories:
                Path(temp_dir, directory).rename(out / directory)
        for split, size in recipes[name].sizes.items():
            path = out / recipes[name].directories[0] / f'{split}.json'
            count = len(json.loads(path.read_bytes())['images'])
            print(f'{path}: {count} images.' + (f' The paper has {size}.' if size else ''))


def run_preparation(
    parser: argparse.ArgumentParser,
    recipes: Mapping[str, DatasetRecipe],
    out: str,
    argv: Sequence[str] | None,
) -> None:
    """Parse the command line, and prepare the datasets that it names.

    Args:
        parser: The parser, which gets ``--out`` and one option per recipe.
        recipes: The recipes by option name.
        out: The default output directory.
        argv: The arguments, or None for ``sys.argv``.
    """
    for name, recipe in recipes.items():
        parser.add_argument(f'--{name}', metavar='DIR', help=f'directory with {recipe.content}')
    parser.add_argument('--out', default=out, help='the configs read %(default)s')
    args = vars(parser.parse_args(argv))
    roots = {name: Path(args[name]).expanduser() for name in recipes if args[name]}
    if not roots:
        parser.error(f'give at least one of --{", --".join(recipes)}')
    try:
        _prepare_datasets(recipes, roots, Path(args['out']).expanduser(), args.get('seed', 0))
    except (GeoShiftError, OSError) as error:
        sys.exit(f'error: {error}')
