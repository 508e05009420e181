"""Check that compiled mmcv and the fallback ops for mmcv-lite give the same detections.

Run it in an environment with mmcv-lite, and pass a separate directory with a compiled mmcv.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

TOOLS = Path(__file__).resolve().parent


def run_test(args: argparse.Namespace, compiled: bool, work_dir: str) -> list[dict[str, Any]]:
    """Run tools/test.py in a new process.

    Args:
        args: The parsed command line.
        compiled: Whether to use the compiled mmcv.
        work_dir: Directory for the outputs.

    Returns:
        The detections in COCO results format.
    """
    env = dict(os.environ, PYTHONPATH=args.compiled) if compiled else None
    probe = "import mmcv._ext as ext; exit(hasattr(ext, 'IS_FALLBACK'))"
    if (subprocess.run([sys.executable, '-c', probe], env=env).returncode == 0) != compiled:
        sys.exit(f'error: needs mmcv-lite installed, and a compiled mmcv in {args.compiled}')
    command = [sys.executable, str(TOOLS / 'test.py'), args.config, args.checkpoint]
    command += ['--work-dir', work_dir]
    command += ['--cfg-options', f'test_evaluator.outfile_prefix={work_dir}/out']
    subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
    return json.loads(Path(work_dir, 'out.bbox.json').read_text())


def main() -> None:
    """Parse the command line and print the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config')
    parser.add_argument('checkpoint')
    parser.add_argument(
        '--compiled', required=True, help='a directory that contains a compiled mmcv'
    )
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as work_dir:
        compiled, fallback = (run_test(args, flag, work_dir) for flag in (True, False))
    print(f'Detections: {len(compiled)} with compiled mmcv, {len(fallback)} with the fallback')
    if not fallback or len(compiled) != len(fallback):
        sys.exit('error: the counts differ, or there is nothing to compare')
    tables = [
        np.array([[d['image_id'], d['category_id'], d['score'], *d['bbox']] for d in results])
        for results in (compiled, fallback)
    ]
    max_errors = np.abs(tables[0] - tables[1]).max(0)
    print(f'Largest difference: {max_errors[2]:.1e} in score, {max_errors[3:].max():.1e} pixels')
    if max_errors[:2].any() or max_errors[2] > 1e-4 or max_errors[3:].max() > 1e-2:
        sys.exit('error: the detections differ')


if __name__ == '__main__':
    main()
