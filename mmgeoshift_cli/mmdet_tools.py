"""Run MMDetection's own train.py and test.py, so that their options always equal ours."""

import inspect
import runpy
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import mmdet
from mmengine.config import Config
from mmengine.dist import is_main_process

from mmgeoshift import GeoShiftError, apis
from mmgeoshift.utils.config_utils import read_config, resolve_config_path
from mmgeoshift.utils.work_dir import check_no_checkpoints, has_checkpoints

from .invocation import exit_on_error
from .results import print_adaptation


def run_mmdet_tool(name: str) -> None:
    """Run one of mmdet's tools on ``sys.argv``.

    The config argument may be ``mmdet::...`` or ``mmgeoshift::...``. Training a config that has a
    ``ptl`` or an ``adapt`` key runs that command instead.

    Args:
        name: ``'train.py'`` or ``'test.py'``.
    """
    package = Path(mmdet.__file__).parent
    # An editable install of mmdet may have no .mim directory.
    root = package / '.mim' if (package / '.mim').is_dir() else package.parent
    with exit_on_error('--resume continues training from the last checkpoint.'):
        tool = runpy.run_path(str(root / 'tools' / name))
        args = tool['parse_args']()
        config, options = str(resolve_config_path(args.config)), sys.argv[1:]
        options.remove(args.config)
        if name == 'train.py':
            cfg = read_config(config, args.cfg_options or {})
            default_dir = cfg.get('work_dir') or Path('work_dirs', Path(config).stem)
            work_dir = Path(args.work_dir or default_dir)
            if cfg.get('ptl') or cfg.get('adapt'):
                return _run_command(args, cfg, work_dir)
            if args.resume == 'auto' and not has_checkpoints(work_dir):
                # With --resume, mmdet would clear load_from and start from untrained weights.
                parser = ArgumentParser()
                parser.add_argument('--resume', nargs='?')
                options = parser.parse_known_args(options)[1]
            if not (args.resume or cfg.get('resume')):
                check_no_checkpoints(work_dir)  # Before the runner overwrites its config copy.
        sys.argv[1:] = [config, *options]
        tool['main']()


def _run_command(args: Namespace, cfg: Config, work_dir: Path) -> None:
    if args.amp or args.auto_scale_lr:
        raise GeoShiftError('--amp and --auto-scale-lr do not apply to a ptl or adapt config')
    command: Any = apis.adapt if cfg.get('adapt') else apis.ptl
    options = dict(work_dir=work_dir, cfg_options=args.cfg_options, launcher=args.launcher)
    try:
        call = inspect.signature(command).bind(args.config, **options, **(cfg.get('adapt') or {}))
    except TypeError as error:
        raise GeoShiftError(f'{args.config}: adapt: {error}') from error
    summary = command(*call.args, **call.kwargs)
    if is_main_process():
        if cfg.get('adapt'):
            print_adaptation(summary)
        else:
            print(summary['verdict'])
        print(f'Report: {work_dir / "report.html"}')
