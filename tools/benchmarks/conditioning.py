"""Compare shared and image-conditioned homographies on frames from both cameras of fov."""

import shutil

from small_tasks import TASKS, Benchmark, build_parser, print_table, train_config

from mmgeoshift import config_path
from mmgeoshift.datasets.io.coco import read_coco
from mmgeoshift.datasets.io.images import load_image
from mmgeoshift.evaluation.coco_metric import compute_ap
from mmgeoshift.inference import load_detector

CONFIG = config_path('small/fov_two_cameras.py')


def main() -> None:
    """Train both variants and print their AP50 on each camera."""
    benchmark = Benchmark(TASKS['fov'], build_parser(__doc__).parse_args().work_dir)
    mixed_dir = benchmark.seed_dir / 'fov_two_cameras_data'
    for split in ('source_train', 'target_train'):
        shutil.copytree(benchmark.data_root / split, mixed_dir / split, dirs_exist_ok=True)
    rows = []
    for name in ('shared', 'conditioned'):
        options = {'model.homography_neck.conditioned': name == 'conditioned'}
        checkpoint = benchmark.seed_dir / f'fov_two_cameras_{name}' / 'iter_150.pth'
        if not checkpoint.is_file():
            load_from = benchmark.prepare_base_checkpoint()
            paths = {'load_from': load_from, 'target_dataloader.dataset.data_root': mixed_dir}
            train_config(CONFIG, checkpoint.parent, {**options, **paths})
        detector = load_detector(CONFIG, checkpoint, cfg_options=options)
        samples = [
            read_coco(*benchmark.prepare_split(split), detector.classes)[::2]
            for split in ('source_val', 'target_val')
        ]
        detections = [[detector.detect(load_image(s)) for s in split] for split in samples]
        samples.append(samples[0] + samples[1])
        detections.append(detections[0] + detections[1])
        scores = (compute_ap(*pair, [0]).ap50 for pair in zip(samples, detections, strict=True))
        rows.append([name, *(f'{score:.1f}' for score in scores)])
    print_table(('homographies', 'old camera', 'new camera', 'both'), rows)


if __name__ == '__main__':
    main()
