"""Short training runs of the demo's detector."""

import copy
from pathlib import Path

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import CheckpointLoader, Runner

from mmgeoshift import config_path
from mmgeoshift.engine import MeanTeacher


def build_stage_config(stage, data, work_dir, load_from, max_iters):
    """Load ``configs/<stage>.py``, set to train for ``max_iters`` iterations on ``data``."""
    config = Config.fromfile(Path(__file__).parent / 'configs' / f'{stage}.py')
    config.merge_from_dict(
        {
            'work_dir': str(work_dir),
            'load_from': load_from,
            'log_level': 'ERROR',
            'train_cfg.max_iters': max_iters,
            'train_dataloader.dataset.data_root': str(data),
            'test_dataloader.dataset.data_root': str(data),
            'test_evaluator.ann_file': str(data / 'target_val.json'),
            'target_dataloader.dataset.data_root': str(data / 'target_train'),
        }
    )
    config.test_dataloader.dataset.pipeline[1].scale = (160, 64)
    limit_homography_only_iters(config)
    return config


def build_views_config(data, work_dir, load_from):
    """Apply the recommended recipe to stage 1, for three iterations."""
    config = build_stage_config('source', data, work_dir, load_from, max_iters=3)
    config.merge_from_dict(Config.fromfile(config_path('stages/views.py')).views)
    config.model.update(detector_type='FasterRCNN', precision='fp32')
    config.model.homography_neck.base_size = (80, 32)
    config.model.test_cfg.rpn.max_per_img = 8
    config.target_dataloader.dataset.data_root = str(data / 'target_train')
    config.train_cfg.max_iters, config.default_hooks.checkpoint.interval = 3, 1
    return config


class RecorderHook(Hook):
    """Record each batch, and the student and teacher at the start and after each iteration."""

    priority = 'LOW'

    def __init__(self):
        self.students, self.teachers, self.targets, self.sources, self.losses = [], [], [], [], []

    def before_train(self, runner):
        self.hook = next(hook for hook in runner.hooks if isinstance(hook, MeanTeacher))
        self._record(runner)

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.targets.append(self.hook.target_batch)
        self.sources.append(data_batch)

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.losses.append(outputs)
        self._record(runner)

    def _record(self, runner):
        self.students.append(copy.deepcopy(runner.model.state_dict()))
        self.teachers.append(copy.deepcopy(self.hook.teacher.state_dict()))


def record_training(config):
    """Train, and return the ``RecorderHook`` with its ``runner``."""
    runner, recorder = Runner.from_cfg(config), RecorderHook()
    runner.register_hook(recorder)
    runner.train()
    recorder.runner = runner
    return recorder


def load_training_state(path):
    """Load the parts of a checkpoint that the next iteration depends on."""
    checkpoint = CheckpointLoader.load_checkpoint(str(path))
    learning_rates = [group['lr'] for group in checkpoint['optimizer']['param_groups']]
    parts = (
        checkpoint['state_dict'],
        checkpoint.get('teacher_state_dict') or checkpoint['labeller_state_dict'],
        checkpoint['optimizer']['state'],
    )
    return *parts, learning_rates, checkpoint['meta']['iter']


def limit_homography_only_iters(config):
    """Shorten the first phase of stage 3 to fit a shortened run."""
    for hook in config.get('custom_hooks') or ():
        if 'homography_only_iters' in hook:
            limit = config.train_cfg.max_iters
            hook['homography_only_iters'] = min(hook['homography_only_iters'], limit)
