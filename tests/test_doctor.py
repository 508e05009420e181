import pytest
from typer.testing import CliRunner

from mmgeoshift_cli import app
from tests.helpers.processes import PYTHON, run_command


def test_working_installation_passes():
    result = CliRunner().invoke(app, ['doctor'])
    assert (result.exit_code, result.output.count('ok  ')) == (0, 10), result.output


def test_incorrect_nms_output_fails(monkeypatch):
    monkeypatch.setattr('mmcv.ops.nms', lambda boxes, scores, _: (boxes, scores.argsort()))
    result = CliRunner().invoke(app, ['doctor'])
    assert result.exit_code == 1
    assert 'FAILED  NMS' in result.output


@pytest.mark.parametrize(
    ('module', 'text', 'fix'),
    [
        ('cv2', "raise ImportError('libGL.so.1: cannot open')", 'apt-get install libgl1'),
        ('mmcv', "__version__ = '2.2.0'", 'install "mmcv-lite>=2.1,<2.2"'),
    ],
)
def test_fix_is_printed_when_an_import_fails(module, text, fix, tmp_path):
    (tmp_path / f'{module}.py').write_text(text)
    output = run_command(PYTHON, '-m', 'mmgeoshift_cli', 'doctor', cwd=tmp_path, succeeds=False)
    assert fix in output.splitlines()[-1]
    assert 'Traceback' not in output
