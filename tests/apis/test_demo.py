import mmcv
import pytest
from typer.testing import CliRunner

from mmgeoshift_cli import app


@pytest.fixture
def invoke_demo(tmp_path):
    return lambda: CliRunner().invoke(app, ['demo', '--quick', '--work-dir', str(tmp_path)])


def test_demo_trains_evaluates_and_draws(invoke_demo, tmp_path):
    result = invoke_demo()
    assert result.exit_code == 0, result.exception
    for text in ('rendered', 'before adapting', 'after adapting', 'before_after.png'):
        assert text in result.output
    assert mmcv.imread(tmp_path / 'before_after.png').std() > 10
    assert mmcv.imread(tmp_path / 'preview.jpg').std() > 10
    assert (tmp_path / 'preview.jpg').stat().st_size < 150_000
    assert (tmp_path / 'adapt' / 'report.html').is_file()
    assert not (tmp_path / 'data' / 'target_train.json').exists()


def test_demo_rejects_non_empty_directory(invoke_demo, tmp_path):
    (tmp_path / 'existing.txt').touch()
    result = invoke_demo()
    assert result.exit_code == 1
    assert 'empty' in result.output
    assert [path.name for path in tmp_path.iterdir()] == ['existing.txt']
