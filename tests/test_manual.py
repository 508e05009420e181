"""The manual's ``mmgeoshift`` commands run as printed, and its links resolve.

tests/test_packaging.py runs its configs for ``mim train``, and tests/unattended its launchers.
"""

import re
import shlex
from importlib import import_module

import pytest
from typer.testing import CliRunner

from mmgeoshift.apis import Effort
from mmgeoshift.datasets.io.frame_source import FrameSource
from mmgeoshift_cli import app
from tests.helpers.annotation_samples import FILES, write_files
from tests.helpers.processes import ROOT
from tests.helpers.ptl_config import write_ptl_config
from tests.helpers.squares import write_detector, write_frames, write_video

PAGES = [*ROOT.glob('*.md'), *ROOT.glob('docs/*.md'), *ROOT.glob('projects/*/README.md')]


def write_adapt_inputs(directory, data):
    for path in write_detector(directory):
        path.rename(path.with_stem('detector'))
    frames = FrameSource(write_frames(directory / 'frames', 16))
    write_video(directory / 'new_camera.mp4', [frame.image for frame in frames])


def write_ptl_inputs(directory, data):
    write_ptl_config(directory, data).rename(directory / 'detector.py')
    (directory / 'data').mkdir()
    for split, link_name in dict(source_train='train', source_val='pool').items():
        for suffix in ('', '.json'):
            (directory / 'data' / f'{link_name}{suffix}').symlink_to(data / f'{split}{suffix}')


PAGE_SETUPS = {
    'README.md': write_adapt_inputs,
    'docs/adapt.md': write_adapt_inputs,
    'docs/evaluate.md': write_adapt_inputs,
    'docs/predict.md': write_adapt_inputs,
    'docs/ptl.md': write_ptl_inputs,
    'docs/data.md': lambda directory, data: write_files(
        directory / 'data' / 'kitti', FILES['kitti']
    ),
    'docs/troubleshooting.md': lambda directory, data: None,
}


def parse_commands(text):
    blocks = re.findall(r'```sh\n(.*?)```', text.replace('\\\n', ''), re.DOTALL)
    lines = [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]
    return [argv[1:] for argv in lines if argv[:1] == ['mmgeoshift']]


def test_every_page_with_commands_has_a_setup():
    pages = {str(page.relative_to(ROOT)) for page in PAGES if parse_commands(page.read_text())}
    # tests/shipped and tests/apis/test_export.py run these two.
    assert pages == {*PAGE_SETUPS, 'projects/PTL/README.md', 'docs/deploy.md'}


@pytest.mark.parametrize('page', PAGE_SETUPS)
def test_page_commands_succeed(page, data, tmp_path, monkeypatch, skip_runner_setup):
    monkeypatch.chdir(tmp_path)
    adapt_module = import_module('mmgeoshift.apis.adapt')  # The attribute is the function.
    monkeypatch.setattr(adapt_module, 'estimate_effort', lambda *_: Effort(6, 2, 3))
    PAGE_SETUPS[page](tmp_path, data)
    text = (ROOT / page).read_text()
    for name, config in re.findall(r'```python\n# (\w+\.py)\n(.*?)```', text, re.DOTALL):
        (tmp_path / name).write_text(config)
    for argv in parse_commands(text):
        result = CliRunner().invoke(app, argv)
        assert result.exit_code == 0, (argv, result.output, result.exception)


def test_links_and_anchors_resolve():
    for page in PAGES:
        for name, anchor in re.findall(r'\]\((?!http)([^)#]*)#?([^)]*)\)', page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                headings = re.findall(r'^#+ (.*)', target.read_text(), re.MULTILINE)
                slugs = {re.sub(r'[^\w -]', '', h).lower().replace(' ', '-') for h in headings}
                assert anchor in slugs, (page, name, anchor)
