"""A hook that saves each rank's state, and sets score_thr so that rank 1 has no pseudo-label."""

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook

from mmgeoshift.engine import MeanTeacher


@HOOKS.register_module()
class SaveRankStateHook(Hook):
    def before_train(self, runner):
        self.teacher_hook = next((h for h in runner.hooks if isinstance(h, MeanTeacher)), None)
        if self.teacher_hook:
            self.teacher_hook.score_thr = float(runner.rank)

    def after_train(self, runner):
        state = dict(weights={k: v.data for k, v in runner.model.module.named_parameters()})
        if self.teacher_hook:
            teacher = self.teacher_hook.teacher
            state['teacher'] = teacher.state_dict() if teacher else {}
            state['boxes'] = float(runner.message_hub.get_scalar('train/pseudo_boxes').max())
        torch.save(state, f'{runner.work_dir}/rank{runner.rank}.pth')
