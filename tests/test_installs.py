"""Install into a new environment, outside the checkout, and use it. This downloads packages.

MMGEOSHIFT_TEST_PYTHON selects another base interpreter, whose installed torch is reused.
"""

import os
import shutil

import pytest

from tests.helpers.processes import PYTHON, ROOT, run_command


@pytest.mark.slow
@pytest.mark.parametrize('source', ['wheel', 'git'])
def test_install_in_new_environment(source, tmp_path):
    def run_in_tmp(*command):
        return run_command(*command, cwd=tmp_path)

    base, bin_directory = os.environ.get('MMGEOSHIFT_TEST_PYTHON', PYTHON), tmp_path / 'env' / 'bin'
    run_in_tmp(base, '-m', 'venv', *['--system-site-packages'] * (base != PYTHON), 'env')
    pip = (bin_directory / 'python', '-m', 'pip', '--quiet')
    run_in_tmp('git', 'clone', '--quiet', ROOT, 'clone')
    if source == 'wheel':
        run_in_tmp(*pip, 'wheel', '--no-deps', './clone')
        url = next(tmp_path.glob('*.whl')).as_uri()
    else:
        url = f'git+file://{tmp_path / "clone"}'
    run_in_tmp(*pip, 'install', '--no-compile', f'mmgeoshift[lite,mim] @ {url}')
    run_in_tmp(*pip, 'install', '--no-deps', 'openmim')
    shutil.rmtree(tmp_path / 'clone')

    print(run_in_tmp(bin_directory / 'mmgeoshift', 'doctor'))
    run_in_tmp(bin_directory / 'mmgeoshift', 'demo', '--quick', '--work-dir', 'demo')
    detector = ('demo/source/demo_source.py', 'demo/source/iter_3.pth')
    run_in_tmp(
        bin_directory / 'mmgeoshift',
        'adapt',
        *detector,
        '--target',
        'demo/data/target_train',
        '--work-dir',
        'w',
        '--max-iters',
        '6',
    )
    run_in_tmp(bin_directory / 'mim', 'train', 'mmgeoshift', detector[0], '--work-dir', 'again')
    assert all((tmp_path / name).is_file() for name in ('w/report.html', 'again/iter_3.pth'))
    shutil.rmtree(tmp_path / 'env')  # It takes gigabytes.
