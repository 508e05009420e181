"""Compare a trained detector in fp32 and bf16 with the reference implementation."""

import argparse
from pathlib import Path

import torch
from mmdet.structures.bbox import bbox_overlaps
from reference import build_reference_model
from small_tasks import print_table

from mmgeoshift.datasets.io.coco import read_coco
from mmgeoshift.datasets.io.images import load_image
from mmgeoshift.evaluation.coco_metric import compute_ap
from mmgeoshift.inference.loading import load_detector
from mmgeoshift.models import GeoShiftDetector
from mmgeoshift.models.utils.precision import has_bf16
from mmgeoshift.utils.config_utils import get_inner_dataset


def main() -> None:
    """Parse the command line and print the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config', help='of a GeoShiftDetector')
    parser.add_argument('checkpoint')
    args = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False  # TF32 has only a 10-bit mantissa.
    detector = load_detector(args.config, args.checkpoint)
    dataset, optimised = get_inner_dataset(detector.cfg.test_dataloader), detector.model
    if not isinstance(optimised, GeoShiftDetector):
        parser.error(f'{args.config}: model.type is not GeoShiftDetector')
    root = Path(dataset.get('data_root', ''))
    ground_truth = read_coco(
        root / dataset.ann_file, root / dataset.data_prefix.img, detector.classes
    )
    reference = build_reference_model(optimised, detector.cfg.model, (0, 0))

    variants = ['reference', 'fp32', *['bf16'] * has_bf16(detector.device)]
    detections: dict[str, list] = {variant: [] for variant in variants}
    features: dict[str, torch.Tensor] = {}
    errors = dict.fromkeys(variants, 0.0)
    for model in (reference, optimised):
        model.homography_neck.register_forward_hook(
            lambda *io: features.update(last=torch.cat([maps.flatten() for maps in io[2]]))
        )
    for sample in ground_truth:
        image = load_image(sample)
        reference.homography_neck.size = detector.pipeline.get_resized_size(image.shape[:2])
        for variant in variants:
            detector.model = reference if variant == 'reference' else optimised
            optimised.precision = 'bf16' if variant == 'bf16' else 'fp32'
            detections[variant].append(detector.detect(image))
            features[variant] = features['last']
            error = (features[variant] - features['reference']).norm() / features[
                'reference'
            ].norm()
            errors[variant] = max(errors[variant], float(error))

    rows = []
    for variant in variants:
        pairs = zip(detections['reference'], detections[variant], strict=True)
        num_matched = sum(
            int((bbox_overlaps(a.bboxes, b.bboxes) > 0.99).any(1).sum()) for a, b in pairs
        )
        ap50 = compute_ap(ground_truth, detections[variant], range(len(detector.classes))).ap50
        num_boxes = sum(map(len, detections[variant]))
        rows.append([variant, f'{errors[variant]:.1e}', num_boxes, num_matched, f'{ap50:.2f}'])
    print_table(('model', 'max feature error', 'boxes', 'matched boxes', 'AP50'), rows)


if __name__ == '__main__':
    main()
