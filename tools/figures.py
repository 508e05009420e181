"""Draw the GeoShift paper's figures from your own runs."""

import argparse
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from mmengine.config import DictAction

from mmgeoshift import GeoShiftError
from mmgeoshift.datasets.io.coco import read_coco
from mmgeoshift.datasets.io.images import check_readable, read_image
from mmgeoshift.geometry.pit import PIT
from mmgeoshift.inference.loading import load_detector
from mmgeoshift.inference.predictor import Predictor
from mmgeoshift.models import GeoShiftDetector
from mmgeoshift.visualization.comparison import Panel, save_comparison
from mmgeoshift.visualization.curves import plot_ap_by_count, plot_homographies
from mmgeoshift.visualization.feature_maps import extract_view_features, plot_view_features
from mmgeoshift.visualization.logs import read_homography_history, read_test_result
from mmgeoshift.visualization.panels import save_figure
from mmgeoshift.visualization.pit_approximation import plot_pit_approximation

SUFFIXES = ('.png', '.jpg', '.pdf', '.svg')


def draw_views(args: Namespace) -> None:
    """Draw a frame's views and their unwarped feature maps (Fig. 7)."""
    [image] = _read_images([args.image])
    detector = load_detector(args.config, args.checkpoint, args.device, args.cfg_options)
    if not isinstance(detector.model, GeoShiftDetector):
        raise GeoShiftError(f'{args.config}: the model is not a GeoShiftDetector')
    if (detector.cfg.model.get('homography_neck') or {}).get('conditioned'):
        raise GeoShiftError(f'{args.config}: conditioned homographies cannot be drawn')
    size = detector.pipeline.get_resized_size((image.shape[0], image.shape[1]))
    maps = extract_view_features(detector.model, detector.pipeline(image), size, args.level)
    save_figure(plot_view_features(_detect_boxes(detector, image, args.score_thr), maps), args.out)


def draw_homographies(args: Namespace) -> None:
    """Draw the homographies over training (Fig. 8)."""
    save_figure(plot_homographies(*read_homography_history(args.run)), args.out)


def draw_pit(args: Namespace) -> None:
    """Draw PIT approximated by N homographies, and the error against N (Fig. 2 and A.3)."""
    [image] = _read_images([args.image])
    pit = PIT((image.shape[0], image.shape[1]), args.fov, args.fov_y)
    save_figure(plot_pit_approximation(image, pit, args.homographies, args.up_to), args.out)


def draw_detections(args: Namespace) -> None:
    """Draw several models' detections side by side (Fig. 5)."""
    images = _read_images(args.images)
    columns: dict[str, list[Panel]] = {}
    for name, config, checkpoint in args.model:
        detector = load_detector(config, checkpoint, args.device, args.cfg_options)
        if args.labels and not columns:
            gt_boxes = _read_gt_boxes(args.images, args.labels, detector.classes)
            columns['Labels'] = list(zip(images, gt_boxes, strict=True))
        if name in columns:
            raise GeoShiftError(f'--model: two columns are named {name!r}')
        columns[name] = [_detect_boxes(detector, image, args.score_thr) for image in images]
    save_comparison(args.out, f'Detections with a score above {args.score_thr}', columns)


def draw_ap_by_n(args: Namespace) -> None:
    """Draw AP50 against the number of homographies (Fig. 6)."""
    results = [read_test_result(run) for run in args.runs]
    for run, (count, score) in zip(args.runs, results, strict=True):
        print(f'N = {count}: AP50 {score:.1f} in {run}')
    save_figure(plot_ap_by_count(results), args.out)


def _read_images(paths: Sequence[str]) -> list[np.ndarray]:
    check_readable(paths)
    return [read_image(path) for path in paths]


def _detect_boxes(detector: Predictor, image: np.ndarray, score_thr: float) -> Panel:
    detections = detector.detect(image)
    return image, detections.bboxes[detections.scores > score_thr].numpy()


def _read_gt_boxes(
    paths: Sequence[str], labels: Sequence[str], classes: Sequence[str]
) -> list[np.ndarray]:
    boxes = {Path(s.path).resolve(): s.boxes for s in read_coco(labels[0], labels[1], classes)}
    for path in paths:
        if Path(path).resolve() not in boxes:
            raise GeoShiftError(f'{path}: not among the images that {labels[0]} lists')
    return [boxes[Path(path).resolve()].numpy() for path in paths]


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, metavar='FIGURE')

    def add_command(name: str, draw: Callable, runs_models: bool = False) -> Callable:
        command = commands.add_parser(name, help=draw.__doc__, description=draw.__doc__)
        command.set_defaults(draw=draw)
        command.add_argument(
            '--out', type=Path, required=True, help=f'output: {" ".join(SUFFIXES)}'
        )
        if runs_models:
            command.add_argument('--score-thr', type=float, default=0.5, help='minimum box score')
            command.add_argument('--device', help='such as cpu or cuda:1')
            command.add_argument(
                '--cfg-options', nargs='+', action=DictAction, help='as in mim test'
            )
        return command.add_argument

    add = add_command('views', draw_views, runs_models=True)
    for name in ('config', 'checkpoint', 'image'):
        add(name)
    add('--level', type=int, default=0, help='the feature level. 0 is the finest.')

    add = add_command('homographies', draw_homographies)
    add('run', type=Path, help="stage 3's work directory, or a scalars.json")

    add = add_command('pit', draw_pit)
    add('image')
    add('--fov', type=float, required=True, help='horizontal field of view in degrees')
    add('--fov-y', type=float, help='vertical field of view, if pixels are not square')
    add('--homographies', type=int, default=5, help='number of homographies to show')
    add('--up-to', type=int, default=25, help='maximum N of the error curve')

    add = add_command('detections', draw_detections, runs_models=True)
    add('images', nargs='+')
    metavar = ('NAME', 'CONFIG', 'CHECKPOINT')
    add('--model', nargs=3, metavar=metavar, action='append', required=True, help='one per column')
    add('--labels', nargs=2, metavar=('COCO_JSON', 'DIR'), help='add a ground-truth column')

    add = add_command('ap-by-n', draw_ap_by_n)
    add('runs', nargs='+', type=Path, help='work directories in which mim test has run')
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run the subcommand in ``argv``, which defaults to the command line."""
    args = _build_parser().parse_args(argv)
    try:
        if args.out.suffix.lower() not in SUFFIXES:
            raise GeoShiftError(f'--out: {args.out} must end in one of {" ".join(SUFFIXES)}')
        if not 0 <= getattr(args, 'score_thr', 0) <= 1:
            raise GeoShiftError(f'--score-thr must be from 0 to 1, not {args.score_thr}')
        args.out.parent.mkdir(parents=True, exist_ok=True)
        args.draw(args)
    except (GeoShiftError, OSError) as error:
        sys.exit(f'error: {error}')
    print(f'Wrote {args.out}')


if __name__ == '__main__':
    main()
