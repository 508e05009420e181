"""Time GeoShift against its reference implementation and against the base detector."""

import argparse
import copy
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from measures import Workload, measure_interleaved, measure_saved_bytes
from mmdet.registry import MODELS
from mmengine.registry import init_default_scope
from reference import build_reference_model, get_base_config
from small_tasks import print_table
from workloads import (
    DETECTORS,
    build_model,
    build_model_config,
    compute_source_loss,
    make_batch,
    make_inference_step,
    make_training_step,
)

from mmgeoshift.geometry import unwarp_features, warp_images
from mmgeoshift.models.utils.precision import has_bf16

TRAINABLE = {'stage2': 'aggregator', 'stage3-opening': 'homographies', 'stage3': 'all'}
RECOMPUTE = 'mmgeoshift, fp32, recompute'
WORKLOADS = ('inference', *TRAINABLE, 'memory')


def build_models(cfg: Any, args: argparse.Namespace, trainable: str | None) -> dict[str, Any]:
    """Build the models to compare, with equal weights.

    Args:
        cfg: The model config.
        args: The parsed command line.
        trainable: The trainable part, or None for inference.

    Returns:
        The models by name.
    """
    optimised = build_model(cfg, args.device)
    if trainable:
        optimised.train().set_trainable(trainable)
    models = {
        'reference': build_reference_model(optimised, cfg, tuple(args.size)),
        'mmgeoshift, fp32': optimised,
    }
    if has_bf16(args.device):
        models['mmgeoshift, bf16'] = copy.deepcopy(optimised)
        models['mmgeoshift, bf16'].precision = 'bf16'
    return models


def make_resampling_step(model: Any, data: dict[str, Any]) -> Workload:
    """Make a workload that only warps the images and unwarps their features.

    Args:
        model: The detector.
        data: A batch from ``make_batch``.

    Returns:
        The workload.
    """
    neck, images = model.homography_neck, model.data_preprocessor(data)['inputs']
    sizes = torch.tensor([image.shape[1:] for image in data['inputs']], device=images.device)
    params = neck.homographies.detach()
    with torch.no_grad():
        features = model._extract_base_feat(warp_images(images, sizes, params).flatten(0, 1))

    def resample() -> None:
        warp_images(images, sizes, params)
        for maps, level in zip(features, neck.levels, strict=True):
            by_image = maps.unflatten(0, (len(images), -1))
            unwarp_features(by_image, sizes, params, level.stride, level.offset)

    return resample


def measure_timing_rows(work: str, cfg: Any, args: argparse.Namespace) -> Iterator[list[str]]:
    """Time one workload on each model.

    Args:
        work: The name of the workload.
        cfg: The model config.
        args: The parsed command line.

    Returns:
        An iterator over the table rows.
    """
    models = build_models(cfg, args, TRAINABLE.get(work))
    data = make_batch(tuple(args.size), args.batch, args.device)
    if work == 'inference':
        optimised = models['mmgeoshift, fp32']
        base_detector = MODELS.build(get_base_config(cfg)).to(args.device).eval()
        base_detector.load_state_dict(optimised.state_dict(), strict=False)
        workloads = {name: make_inference_step(model, data) for name, model in models.items()}
        workloads['warp and unwarp'] = make_resampling_step(optimised, data)
        workloads['base detector'] = make_inference_step(base_detector, data)
    else:
        workloads = {
            name: make_training_step(m, data, work != 'stage2') for name, m in models.items()
        }
    costs = measure_interleaved(workloads, args.repeats, args.device)
    for name, cost in costs.items():
        low, high = (1000 * reduce(cost.seconds) for reduce in (min, max))
        yield [
            *(name, f'{1000 * cost.median:.1f} ({low:.1f} to {high:.1f})'),
            f'{costs["reference"].median / cost.median:.2f}x',
            *(f'{cost.flops / 1e9:.0f}', f'{cost.flops / 1e9 / cost.median:.0f}'),
            f'{cost.peak_bytes / 2**20:.0f}',
        ]


def measure_memory_rows(cfg: Any, args: argparse.Namespace) -> Iterator[list[str]]:
    """Measure the saved activations in both phases of stage 3.

    Args:
        cfg: The model config.
        args: The parsed command line.

    Returns:
        An iterator over the table rows.
    """
    data = make_batch(tuple(args.size), args.batch, args.device)
    for phase in ('stage3-opening', 'stage3'):
        models = build_models(cfg, args, TRAINABLE[phase])
        for name, model in (models | {RECOMPUTE: models['mmgeoshift, fp32']}).items():
            torch.manual_seed(0)
            model.recompute = name == RECOMPUTE
            saved = measure_saved_bytes(lambda model=model: compute_source_loss(model, data), model)  # type: ignore[misc]
            yield [phase, name, f'{saved / 2**20:.0f}']


def main() -> None:
    """Parse the command line and print the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--work', nargs='+', choices=WORKLOADS, default=['inference'])
    parser.add_argument('--detectors', nargs='+', choices=DETECTORS, default=list(DETECTORS))
    parser.add_argument('--views', nargs='+', type=int, default=[5])
    parser.add_argument('--size', nargs=2, type=int, default=[402, 1333], metavar=('H', 'W'))
    parser.add_argument('--batch', type=int, default=1)
    parser.add_argument('--repeats', type=int, default=3)
    parser.add_argument('--device', type=torch.device, default='cpu')
    args = parser.parse_args()
    init_default_scope('mmdet')
    for work, detector, views in product(args.work, args.detectors, args.views):
        print(f'\n{work}, {detector}, N = {views}\n', flush=True)
        cfg = build_model_config(detector, views)
        if work == 'memory':
            print_table(
                ('phase', 'model', 'activations, MiB'), list(measure_memory_rows(cfg, args))
            )
        else:
            header = ('model', 'ms', 'speedup', 'GFLOP', 'GFLOP/s', 'peak, MiB')
            print_table(header, list(measure_timing_rows(work, cfg, args)))


if __name__ == '__main__':
    main()
