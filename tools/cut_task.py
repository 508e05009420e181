"""Reproject a labelled split and its boxes to another camera."""

import argparse
from pathlib import Path

from mmgeoshift import GeoShiftError
from mmgeoshift.datasets.io.coco import read_coco
from mmgeoshift.datasets.io.images import check_readable
from mmgeoshift.datasets.synthetic.reprojection import Reprojection, write_reprojected_split
from mmgeoshift.geometry.lenses import Fisheye, Tilt
from mmgeoshift.utils.work_dir import check_empty_directory


def main() -> None:
    """Parse the command line, and write the reprojected split."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('labels', help='a COCO file')
    parser.add_argument('images', help='its image directory')
    parser.add_argument('--out', required=True, help='a new directory. Labels go to OUT.json.')
    parser.add_argument('--classes', nargs='+', required=True, help='the classes to keep')
    parser.add_argument(
        '--fov', type=float, required=True, help='horizontal field of view, degrees'
    )
    parser.add_argument('--crop', type=float, help='keep this many degrees around the centre')
    lens_group = parser.add_mutually_exclusive_group()
    lens_group.add_argument('--tilt', type=float, default=0, help='downward pitch in degrees')
    lens_group.add_argument('--fisheye', action='store_true', help='an equidistant lens')
    args = parser.parse_args()
    try:
        lens = Fisheye() if args.fisheye else Tilt(args.tilt)
        reprojection = Reprojection(lens, args.fov, args.crop)
        directory = check_empty_directory(args.out).absolute()
        if Path(f'{directory}.json').exists():
            raise GeoShiftError(f'{directory}.json: already exists')
        samples = read_coco(args.labels, args.images, args.classes)
        check_readable([sample.path for sample in samples])
        write_reprojected_split(samples, args.classes, reprojection, directory)
    except GeoShiftError as error:
        parser.exit(1, f'error: {error}\n')


if __name__ == '__main__':
    main()
