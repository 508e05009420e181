import pytest
import torch
from mmengine.runner import Runner

from mmgeoshift import GeoShiftError
from mmgeoshift.adaptation.pseudo_labelling import PseudoLabeller
from mmgeoshift.engine import MeanTeacher
from tests.helpers.training import build_views_config, load_training_state

pytestmark = pytest.mark.usefixtures('skip_runner_setup')


@pytest.fixture
def config(data, tmp_path, checkpoints):
    return build_views_config(data, tmp_path, checkpoints['source'])


def test_resumed_run_is_exact_and_labels_nothing(config, tmp_path, monkeypatch):
    Runner.from_cfg(config).train()
    expected = load_training_state(tmp_path / 'iter_3.pth')
    monkeypatch.delattr(PseudoLabeller, 'label_frames')
    config.update(resume=True, load_from=str(tmp_path / 'iter_1.pth'), work_dir=str(tmp_path / 'b'))
    Runner.from_cfg(config).train()
    actual = load_training_state(tmp_path / 'b' / 'iter_3.pth')
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    homographies = actual[0]['homography_neck.homographies']
    assert homographies[:, 2:].abs().min() > 0
    assert homographies[0, 0] > 1.5 * homographies[1, 0]


def test_search_needs_a_labeller(config):
    config.custom_hooks = [dict(type='MeanTeacher')]
    with pytest.raises(GeoShiftError, match=r'needs MeanTeacher\.labeller'):
        Runner.from_cfg(config).train()


def test_views_of_the_paper_are_rejected(stage3):
    stage3.custom_hooks = [dict(type='MeanTeacher', labeller=dict(type='MultiViewLabeller'))]
    with pytest.raises(GeoShiftError, match=r'homography_neck\.base_size'):
        Runner.from_cfg(stage3).train()


@pytest.mark.parametrize('zoom_range', [2, (0, 1), (2, 1), (1, 2, 3)])
def test_invalid_source_zoom_range_is_rejected(zoom_range):
    with pytest.raises(GeoShiftError, match='source_zoom_range must be'):
        MeanTeacher(source_zoom_range=zoom_range)
