import pytest
from mmengine.config import Config

from mmgeoshift import GeoShiftError, config_path
from mmgeoshift.compat.mim_download import save_shipped_configs
from tests.helpers.processes import MIM, run_command


@pytest.mark.slow
def test_mim_download_writes_config(tmp_path):
    command = (MIM, 'download', 'mmgeoshift', '--config', 'viewpoint_geoshift', '--dest', 'out')
    assert 'publishes no weights' in run_command(*command, cwd=tmp_path)
    assert (tmp_path / 'out' / 'viewpoint_geoshift.py').is_file()


@pytest.mark.usefixtures('skip_runner_setup')
def test_saved_config_equals_shipped_config(tmp_path):
    [path] = save_shipped_configs(['viewpoint_geoshift'], tmp_path / 'out')
    actual = Config.fromfile(path)
    assert actual.to_dict() == Config.fromfile(config_path('small/viewpoint_geoshift.py')).to_dict()


@pytest.mark.parametrize(
    ('names', 'message'), [(None, 'needs --config'), (['fov_source', 'yolo'], 'config: yolo')]
)
def test_invalid_names_raise_before_writing(names, message, tmp_path):
    with pytest.raises(GeoShiftError, match=message):
        save_shipped_configs(names, tmp_path)
    assert not list(tmp_path.iterdir())
