"""The ``mmgeoshift`` command: thin wrappers of ``mmgeoshift.apis``.

It is outside that package, whose import takes seconds, so that help and usage errors are instant.
Each command passes ``locals()``, so its parameters are named as those of its API function.
"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from .doctor import run_checks
from .invocation import call_api
from .options import CfgOptions, Checkpoint, Config, Device, Launcher, ListCommand, Seed, WorkDir
from .results import print_adaptation, print_evaluation

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Adapt an MMDetection detector to a new camera, without labels."""


def _print_skipped_files(errors: dict[str, str]) -> None:
    from mmgeoshift.datasets.io.images import format_file_errors

    if errors:
        message = f'Skipped files: {len(errors)}{format_file_errors(errors)}'
        print(message.encode(errors='replace').decode())  # A filename need not be valid UTF-8.


@app.command(cls=ListCommand)
def adapt(
    config: Config,
    checkpoint: Checkpoint,
    target: Annotated[
        list[Path], Option(help='A directory or video from the new camera. Repeatable.')
    ],
    work_dir: WorkDir,
    source: Annotated[Path | None, Option(help="The old camera's labels, as COCO JSON.")] = None,
    source_images: Annotated[Path | None, Option(help='The images of --source.')] = None,
    val: Annotated[Path | None, Option(help='COCO JSON, used only for evaluation.')] = None,
    val_images: Annotated[Path | None, Option(help='The images of --val.')] = None,
    labels: Annotated[Path | None, Option(help='A few labelled new frames, as COCO JSON.')] = None,
    labels_images: Annotated[Path | None, Option(help='The images of --labels.')] = None,
    teacher: Annotated[
        str | None, Option(help="coco (a download), or another detector's config.")
    ] = None,
    teacher_checkpoint: Annotated[Path | None, Option(help='The weights of --teacher.')] = None,
    teacher_classes: Annotated[
        list[str] | None, Option(metavar='CLASS=NAME,NAME...', help="Map the teacher's classes.")
    ] = None,
    classes: Annotated[
        list[str] | None, Option(metavar='NAME...', help='Adapt these, and keep the others.')
    ] = None,
    object_size: Annotated[
        float | None, Option(help="A typical object's size in the footage, in pixels.")
    ] = None,
    budget: Annotated[float, Option(help='Maximum pixels, relative to the original.')] = 4.0,
    max_iters: Annotated[int | None, Option(help='Iterations of self-training.')] = None,
    report_frames: Annotated[bool, Option(help='Embed frames in report.html.')] = True,
    plain: Annotated[
        bool, Option('--plain', help='Also write a result that needs no mmgeoshift.')
    ] = False,
    device: Device = None,
    seed: Seed = 0,
    cfg_options: CfgOptions = None,
    launcher: Launcher = 'none',
) -> None:
    """Train new weights for a detector on unlabelled footage, and write a report."""
    summary = call_api('adapt', locals())
    _print_skipped_files(summary['skipped'])
    print_adaptation(summary)
    print(f'Report: {work_dir / "report.html"}')


@app.command(cls=ListCommand)
def evaluate(
    config: Config,
    checkpoint: Checkpoint,
    val: Annotated[Path, Option(help='The labels, as COCO JSON.')],
    val_images: Annotated[Path, Option(help='The images of --val.')],
    classes: Annotated[
        list[str] | None, Option(metavar='NAME...', help='Evaluate only these.')
    ] = None,
    device: Device = None,
    cfg_options: CfgOptions = None,
) -> None:
    """Measure a detector's AP, by class and size, and its latency on labelled images."""
    print_evaluation(call_api('evaluate', locals()))


@app.command(cls=ListCommand)
def predict(
    config: Annotated[Path, Argument(help='An MMDetection config, or an .onnx file from export.')],
    checkpoint: Annotated[
        Path | None, Argument(help="The config's weights. Omit it after an .onnx file.")
    ] = None,
    footage: Annotated[
        Path | None, Argument(help='An image, a video, or a directory of them. Required.')
    ] = None,
    *,
    out: Annotated[Path, Option(help='A new, empty or interrupted output directory.')],
    annotations: Annotated[
        Path | None, Option(help='COCO JSON that lists the images, and their and the class ids.')
    ] = None,
    score_thr: Annotated[float, Option(help='Minimum score of a drawn box.')] = 0.3,
    draw: Annotated[bool, Option(help='Write the footage with its boxes.')] = True,
    device: Device = None,
    cfg_options: CfgOptions = None,
) -> None:
    """Run a detector over footage, and write COCO results and drawn frames."""
    if footage is None and config.suffix.lower() == '.onnx':
        checkpoint, footage = None, checkpoint
    if footage is None:
        raise typer.BadParameter('give CONFIG CHECKPOINT FOOTAGE, or MODEL.onnx FOOTAGE.')
    result = call_api('predict', locals())
    _print_skipped_files(result.skipped)
    for notice in result.notices:
        print(notice)
    print(f'{result.boxes} boxes in {result.frames} frames: {out / "results.json"}')


@app.command(cls=ListCommand)
def export(
    config: Config,
    checkpoint: Checkpoint,
    example: Annotated[Path, Option(help='An image or video from the camera. It sets the size.')],
    out: Annotated[Path, Option(help='The .onnx file to write.')],
    overwrite: Annotated[bool, Option('--overwrite', help='Replace --out if it exists.')] = False,
    cfg_options: CfgOptions = None,
) -> None:
    """Write one ONNX file from the camera's frame to its boxes, checked in ONNX Runtime."""
    result = call_api('export', locals())
    _print_skipped_files(result.skipped)
    for notice in result.notices:
        print(notice)
    print(f'ONNX Runtime agrees with PyTorch on {result.boxes} boxes in {result.frames} frames.')
    print(f'Wrote {out}, for frames of {result.frame_size[1]} x {result.frame_size[0]}')


@app.command(cls=ListCommand)
def ptl(
    config: Annotated[Path, Argument(help='A training config with a ptl key.')],
    work_dir: WorkDir,
    device: Device = None,
    seed: Annotated[
        int | None,
        Option(min=0, max=2**32 - 1, help="Random seed. Default: the config's, or 0."),
    ] = None,
    cfg_options: CfgOptions = None,
    launcher: Launcher = 'none',
) -> None:
    """Train a detector from a few real images and a pool of rendered ones."""
    summary = call_api('ptl', locals())
    print(summary['verdict'])
    print(f'Report: {work_dir / "report.html"}')


@app.command(cls=ListCommand)
def gap(
    config: Config,
    checkpoint: Checkpoint,
    real: Annotated[Path, Option(help='The real labels, as COCO JSON.')],
    real_images: Annotated[Path, Option(help='The images of --real.')],
    pool: Annotated[Path, Option(help="The pool's labels, as COCO JSON.")],
    pool_images: Annotated[Path, Option(help='The images of --pool.')],
    out: Annotated[Path, Option(help='A new JSON file for the ranking.')],
    metric: Annotated[str, Option(help='mahalanobis or euclidean.')] = 'mahalanobis',
    scales: Annotated[
        list[int] | None,
        Option(metavar='SIDE...', help='Longer sides. 128 256 384 512 by default.'),
    ] = None,
    device: Device = None,
    cfg_options: CfgOptions = None,
) -> None:
    """Rank a pool's images by the domain gap between their objects and real ones."""
    ranking = call_api('gap', locals())
    for name in (name for name, count in ranking['matches'].items() if not count):
        print(f'The class {name} has no matched detection in --real, and is left out.')
    unmatched = sum(image['gap'] is None for image in ranking['images'])
    print(f'{len(ranking["images"])} images, the last {unmatched} with no matched object: {out}')


@app.command(cls=ListCommand)
def convert(
    format: Annotated[
        str, Argument(help='One of cityscapes, kitti, mot, voc, yolo, visdrone, okutama, icg.')
    ],
    root: Annotated[Path, Argument(help='The dataset directory.')],
    out: Annotated[Path, Option(help='The COCO file to write.')],
    classes: Annotated[
        list[str] | None,
        Option(metavar='NAME...', help='Keep these. NEW=OLD,OLD renames and merges.'),
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar='NAME...', help='Make these classes ignore regions.')
    ] = None,
    split: Annotated[
        str | None, Option(help='Keep one split: a directory, or a list in ImageSets.')
    ] = None,
    overwrite: Annotated[bool, Option('--overwrite', help='Replace --out if it exists.')] = False,
) -> None:
    """Write a dataset's labels as COCO JSON."""
    result = call_api('convert', locals())
    boxes = {
        f'{name} (and {result.ignored[name]} to ignore), category_id {category_id}': count
        for category_id, (name, count) in enumerate(result.boxes.items(), 1)
    }
    tables = dict(
        Images=result.images, Boxes=boxes, Adjusted=result.adjusted, Skipped=result.skipped
    )
    for title, counts in tables.items():
        if counts:
            print(title, *(f'{count:9} {item}' for item, count in counts.items()), sep='\n')
    print(f'Wrote {out}. Its image names are relative to {root}')
    print(f'For results with its ids, run predict on {root} with --annotations {out}')


@app.command()
def demo(
    work_dir: Annotated[
        Path | None, Option(help='A new or empty directory. Default: one in work_dirs.')
    ] = None,
    seed: Seed = 0,
    quick: Annotated[
        bool, Option('--quick', help='Only check the installation, in a few iterations.')
    ] = False,
) -> None:
    """Train on a rendered 50-degree camera, then adapt to a 90-degree one."""
    print('The data is rendered, not photographed: the scores show the method, not a benchmark.')
    result = call_api('run_demo', locals())
    print(f'\nAP50 on the old camera                   {result.source_ap50:5.1f}')
    print(f'AP50 on the new camera, before adapting  {result.before_ap50:5.1f}')
    print(f'AP50 on the new camera, after adapting   {result.student_ap50:5.1f}  (student.pth)')
    print(f'AP50 on the new camera, with views too   {result.after_ap50:5.1f}  (adapted.py)')
    if quick:
        print('--quick trains for too few iterations to learn anything.')
    print(f'Pictures: {result.preview_image}, {result.comparison_image}\nReport: {result.report}')


@app.command()
def doctor() -> None:
    """Check the installation, and print the command that fixes the first failure."""
    if not run_checks():
        raise typer.Exit(1)
