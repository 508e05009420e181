import shutil

import pytest
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper

from mmgeoshift.datasets.converters import READERS
from tests.helpers.processes import MIM, PYTHON, ROOT, run_command
from tests.helpers.shipped_configs import write_manual_configs


def test_startup_imports_only_finder(tmp_path):
    program = "import sys; print([m for m in sys.modules if 'mm' in m or 'torch' in m])"
    assert run_command(PYTHON, '-c', program, cwd=tmp_path).strip() == "['_mmgeoshift_finder']"


def test_help_lists_every_format_without_loading_torch(tmp_path):
    command = (PYTHON, '-X', 'importtime', MIM.with_name('mmgeoshift'), 'convert', '--help')
    output = run_command(*command, cwd=tmp_path)
    assert 'torch' not in output
    assert all(name in output for name in READERS)


def test_compiled_mmcv_takes_precedence(tmp_path):
    (tmp_path / 'mmcv').mkdir()
    (tmp_path / 'mmcv' / '__init__.py').touch()
    program = 'import mmcv._ext as ext; print(ext.__file__)'
    assert 'mmcv_ext.py' in run_command(PYTHON, '-c', program, cwd=tmp_path)
    (tmp_path / 'mmcv' / '_ext.py').touch()
    assert str(tmp_path) in run_command(PYTHON, '-c', program, cwd=tmp_path)


def test_mmengine_detects_ops_without_importing_package(tmp_path):
    program = (
        'import sys, mmcv._ext; from mmengine.utils.dl_utils import mmcv_full_available; '
        'print(mmcv_full_available(), "mmgeoshift" in sys.modules)'
    )
    assert run_command(PYTHON, '-c', program, cwd=tmp_path).split()[-2:] == ['True', 'False']


def test_manual_configs_train_from_installed_wheel(data, tmp_path):
    source, site = tmp_path / 'source', tmp_path / 'site'
    for name in ('mmgeoshift', 'mmgeoshift_cli', 'configs', 'tools'):
        shutil.copytree(ROOT / name, source / name)
    for name in ('setup.py', 'pyproject.toml', 'model-index.yml', 'README.md', 'LICENSE'):
        shutil.copy(ROOT / name, source)
    pip = (PYTHON, '-m', 'pip', 'install', '--no-deps', '--no-index', '--no-build-isolation')
    run_command(*pip, '--target', site, source, cwd=tmp_path)
    shutil.rmtree(source)
    assert (site / 'mmgeoshift_finder.start').is_file()
    assert (site / '_mmgeoshift_finder.py').is_file()
    assert (site / 'mmgeoshift' / 'visualization' / 'report.html').is_file()
    assert (site / 'mmgeoshift' / '.mim' / 'model-index.yml').is_file()

    write_manual_configs('training.md', tmp_path)
    (tmp_path / 'data').mkdir()
    for split, link in dict(source_train='train', source_val='val').items():
        (tmp_path / 'data' / link).symlink_to(data / split)
        (tmp_path / 'data' / f'{link}.json').symlink_to(data / f'{split}.json')
    (tmp_path / 'data' / 'new_camera').symlink_to(data / 'target_train')

    small = [
        *('model.backbone.init_cfg=None', 'model.backbone.base_channels=8'),
        *('model.neck.in_channels=[32,64,128,256]', 'model.neck.out_channels=8'),
        *('model.bbox_head.in_channels=8', 'model.bbox_head.feat_channels=8'),
        *('val_cfg=None', 'val_dataloader=None', 'val_evaluator=None'),
        *('train_dataloader.num_workers=0', 'train_dataloader.persistent_workers=False'),
        'train_dataloader.dataset.pipeline.2.scale=(160,64)',
        'test_dataloader.dataset.pipeline.1.scale=(160,64)',
    ]
    stages = [
        ('detector.py', 'train_cfg.max_epochs=1', 'train_dataloader.dataset.indices=2'),
        ('stage2.py', 'train_cfg.max_iters=1', 'load_from=work_dirs/detector/epoch_1.pth'),
        (
            'stage3.py',
            'train_cfg.max_iters=1',
            'load_from=work_dirs/stage2/iter_1.pth',
            'custom_hooks.0.homography_only_iters=1',
        ),
    ]
    script = site / 'mmgeoshift' / '.mim' / 'tools' / 'train.py'
    for name, *options in stages:
        # mim starts the script twice, so only the last stage goes through it.
        trainer = (MIM, 'train', 'mmgeoshift') if name == 'stage3.py' else (PYTHON, script)
        command = (*trainer, name, '--cfg-options', *small, *options)
        output = run_command(*command, cwd=tmp_path, PYTHONPATH=site)
    assert str(script) in output
    assert (tmp_path / 'work_dirs' / 'stage3' / 'iter_1.pth').is_file()

    program = (
        'from mmengine.config import Config; '
        'print(Config.fromfile("stage3.py").text, Config.fromfile("python_stage3.py").model.type)'
    )
    (tmp_path / 'my_detector.py').symlink_to('work_dirs/detector/detector.py')
    output = run_command(PYTHON, '-c', program, cwd=tmp_path, PYTHONPATH=site)
    assert f'{site}/mmgeoshift/.mim/configs/stages/geoshift.py' in output
    assert output.split()[-1] == 'GeoShiftDetector'


CONFIGS = ROOT.glob('configs/small/*.py')


@pytest.mark.parametrize('path', sorted(CONFIGS), ids=lambda path: path.stem)
def test_shipped_configs_build(path):
    config = Config.fromfile(path)
    if 'homography_neck' in config.model:
        # The paper's aggregator is 570 MB.
        config.model.homography_neck.update(num_homographies=1, init='identity')
    model = MODELS.build(config.model)
    optimizer = build_optim_wrapper(model, config.optim_wrapper).optimizer
    adapts = 'target_dataloader' in config
    assert (type(optimizer).__name__ == 'AdamSGD') == (adapts and 'homography_neck' in config.model)
    assert any(hook.type.endswith('Teacher') for hook in config.get('custom_hooks', ())) == adapts
    assert 'target_val' not in str(config.train_dataloader)
    assert 'ptl' in config or 'target_val' not in str(config.val_dataloader)
