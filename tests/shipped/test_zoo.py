import re

import modelindex
import pytest

from mmgeoshift.models import GeoShiftDetector
from tests.helpers.processes import MIM, ROOT, run_command
from tests.helpers.shipped_configs import WIDTHS, train_one_iteration

FAMILIES = ('faster_rcnn', 'fcos', 'retinanet', 'rtmdet')
CONFIGS = sorted(path for name in FAMILIES for path in (ROOT / 'configs' / name).glob('*.py'))
LAST_STAGES = [path for path in CONFIGS if path.stem.endswith('_geoshift')]


@pytest.mark.parametrize('width', WIDTHS, indirect=True)
@pytest.mark.parametrize('path', LAST_STAGES, ids=lambda path: path.stem)
def test_all_three_stages_train(path, width):
    runner = train_one_iteration(path, width)
    assert isinstance(runner.model, GeoShiftDetector)
    assert runner.model.homography_neck.homographies.shape == (5, 4)
    assert 'train/target.loss_cls' in runner.message_hub.log_scalars


def test_model_index_lists_zoo_without_results():
    models = {ROOT / m.config: m for m in modelindex.load(str(ROOT / 'model-index.yml')).models}
    assert all(path.is_file() and model.name == path.stem for path, model in models.items())
    assert len(CONFIGS) == 3 * len(LAST_STAGES)
    assert not any(models[path].results for path in CONFIGS)


@pytest.mark.slow
@pytest.mark.parametrize('path', LAST_STAGES, ids=lambda path: path.stem)
def test_get_flops_counts_views(path, width):
    def get_flops(config):
        small = ['val_dataloader.dataset.pipeline.1.scale=(160,96)']
        # Random weights give a random number of proposals, which outweigh the views on C4.
        small += ['model.test_cfg.rpn.max_per_img=4'] * ('rcnn' in path.stem)
        tool = (MIM, 'run', 'mmdet', 'get_flops', config, '--num-images', 1)
        match = re.search(
            r'Flops: ([\d.]+)([MGT])', run_command(*tool, '--cfg-options', *small, cwd='.')
        )
        return float(match[1]) * 1000 ** 'MGT'.index(match[2])

    assert (
        get_flops(path) > get_flops(path.with_stem(path.stem.replace('_geoshift', '_source'))) > 0
    )
