"""Save checkpoints atomically, so that a kill or a full disk leaves the last complete one.

mmengine writes a checkpoint and its ``last_checkpoint`` pointer in place, and with
``max_keep_ckpts`` it deletes the old checkpoint before it writes the new one. A registered
subclass of the hook corrects the pointer and the order. The write itself is patched, because
``Runner.save_checkpoint``, which ``save_best`` also calls, has no extension point.
"""

import os
from pathlib import Path
from typing import Any

import mmengine.runner.runner
from mmdet.registry import HOOKS
from mmengine.dist import is_main_process
from mmengine.fileio import LocalBackend
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner, save_checkpoint

from ..utils.fileio import write_bytes, write_checkpoint


@HOOKS.register_module(name='CheckpointHook')  # mmdet's registry is searched before mmengine's.
class AtomicCheckpointHook(CheckpointHook):
    """Write the checkpoint, then ``last_checkpoint``, and only then delete old checkpoints."""

    def _save_checkpoint_with_step(self, runner: Any, step: int, meta: dict[str, Any]) -> None:
        # Remote storage and sharded checkpoints are left to mmengine.
        if not (isinstance(self.file_backend, LocalBackend) and isinstance(runner, Runner)):
            return super()._save_checkpoint_with_step(runner, step, meta)
        expired_steps: set[int] = set()
        if self.max_keep_ckpts > 0 and step not in self.keep_ckpt_ids:
            expired_steps.update(self.keep_ckpt_ids)
            self.keep_ckpt_ids.append(step)
            expired_steps.difference_update(self.keep_ckpt_ids)
            runner.message_hub.update_info('keep_ckpt_ids', list(self.keep_ckpt_ids))
        out_dir, filename = str(self.out_dir), self.filename_tmpl.format(step)
        self.last_ckpt = os.path.join(out_dir, filename)
        runner.message_hub.update_info('last_ckpt', self.last_ckpt)
        keys = ('save_optimizer', 'save_param_scheduler', 'by_epoch')
        options = {key: getattr(self, key) for key in keys}
        runner.save_checkpoint(out_dir, filename, meta=meta, **options, **self.args)
        if is_main_process():
            write_bytes(Path(runner.work_dir, 'last_checkpoint'), os.fsencode(self.last_ckpt))
            for name in set(map(self.filename_tmpl.format, expired_steps)) - {filename}:
                Path(out_dir, name).unlink(missing_ok=True)


def make_checkpoint_hooks_atomic(runner: Runner) -> None:
    """Convert any stock hook of ``runner``, as built from a class instead of a registry name."""
    for hook in runner.hooks:
        if type(hook) is CheckpointHook:
            hook.__class__ = AtomicCheckpointHook


def _save_checkpoint(checkpoint: dict[str, Any], filename: str, **backend_cfg: Any) -> None:
    if '://' in str(filename) or any(backend_cfg.values()):
        save_checkpoint(checkpoint, filename, **backend_cfg)
    else:
        write_checkpoint(Path(filename), checkpoint)


mmengine.runner.runner.save_checkpoint = _save_checkpoint  # type: ignore[assignment]
