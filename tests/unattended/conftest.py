import pytest

from tests.helpers.squares import write_detector, write_frames


@pytest.fixture
def adapt_arguments(tmp_path):
    """The config and keyword arguments of an ``adapt`` call whose training is stochastic."""
    config, checkpoint = write_detector(tmp_path)
    return config, dict(
        checkpoint=str(checkpoint),
        target=str(write_frames(tmp_path / 'target', 16, frames=6)),
        source=str(tmp_path / 'source.json'),
        source_images=str(write_frames(tmp_path / 'source', 40, frames=4)),
    )
