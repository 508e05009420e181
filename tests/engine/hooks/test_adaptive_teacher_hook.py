import pytest
import torch

from mmgeoshift.datasets.transforms.photometric import StrongAugmentation
from tests.helpers.training import build_stage_config, record_training

pytestmark = pytest.mark.usefixtures('skip_runner_setup')


def test_checkpoint_contains_the_teacher_weights(data, tmp_path, checkpoints):
    config = build_stage_config(
        'adaptive_teacher', data, tmp_path, checkpoints['source'], max_iters=3
    )
    config.custom_hooks[0].update(alpha=0.5, score_thr=0.1)
    config.custom_hooks[1].momentum = 0.5
    run = record_training(config)

    images, samples = run.sources[0]['inputs'], run.sources[0]['data_samples']
    assert [image.dtype for image in images] == [torch.float32] * 2 + [torch.uint8] * 2
    assert [s.img_path for s in samples[:2]] == [s.img_path for s in samples[2:]]
    extra_losses = {name for name in run.losses[0] if 'target' in name or 'domain' in name}
    assert extra_losses == {'target.loss_rpn_cls', 'target.loss_cls', 'loss_domain'}

    saved = run.runner.load_checkpoint(str(tmp_path / 'iter_3.pth'))['state_dict']
    for key in ('domain_discriminator.0.weight', 'backbone.conv1.weight'):
        start, first = (student[key] for student in run.students[:2])
        assert not torch.equal(start, first)
        # EMAHook's average begins one iteration later. The difference decays as alpha ** t.
        expected = run.teachers[3][key] + 0.5**3 * (first - start)
        torch.testing.assert_close(saved[key], expected, atol=1e-7, rtol=1e-6)


def test_strong_augmentation_has_the_published_probabilities():
    uniform_image = torch.tensor([40, 90, 160], dtype=torch.uint8).view(3, 1, 1).expand(3, 32, 32)
    images = torch.stack(StrongAugmentation()([uniform_image] * 400, torch.device('cpu'))).flatten(
        2
    )
    assert 0 <= images.min() <= images.max() <= 255
    erased = images.std(2).amax(1) > 1
    grey = images.median(2).values.std(1) < 1
    assert abs(erased.float().mean() - (1 - 0.3 * 0.5 * 0.7)) < 0.05
    assert abs(grey.float().mean() - 0.2) < 0.05
