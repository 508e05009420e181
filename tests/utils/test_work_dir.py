import json
import os

import pytest
import torch

from mmgeoshift import GeoShiftError
from mmgeoshift.utils.work_dir import check_work_dir, lock_work_dir, open_run


def lock_and_release(work_dir, command='adapt', **inputs):
    with lock_work_dir(check_work_dir(work_dir), command, inputs):
        pass


def test_work_dir_rejects_concurrent_and_different_runs(tmp_path):
    (tmp_path / '.draft-left.json').touch()
    with lock_work_dir(check_work_dir(tmp_path), 'adapt', dict(seed=0)):
        assert not (tmp_path / '.draft-left.json').exists()
        with pytest.raises(GeoShiftError, match='is in use'):
            lock_and_release(tmp_path, seed=0)
    lock_and_release(tmp_path, seed=0)
    with pytest.raises(GeoShiftError, match='whose seed differs'):
        lock_and_release(tmp_path, seed=1)
    with pytest.raises(GeoShiftError, match='whose command differs'):
        lock_and_release(tmp_path, 'ptl', seed=0)


@pytest.mark.parametrize(
    ('record', 'message'),
    [('{"format_version": 2}', 'format version 2'), ('[1]', 'not an mmgeoshift work directory')],
)
def test_foreign_or_newer_run_json_is_rejected(record, message, tmp_path):
    (tmp_path / 'run.json').write_text(record)
    with pytest.raises(GeoShiftError, match=message):
        lock_and_release(tmp_path)
    assert (tmp_path / 'run.json').read_text() == record


def test_run_json_stores_a_files_sha256(tmp_path):
    (tmp_path / 'input').write_bytes(b'abc')
    lock_and_release(tmp_path / 'run', config=tmp_path / 'input')
    record = json.loads((tmp_path / 'run' / 'run.json').read_text())
    assert record['inputs']['config'] == 'ba7816bf8f01cfea'  # FIPS 180-2, appendix B.1.


def run_or_reuse(work_dir, files=(), **inputs):
    """Return whether the stored summary was reused."""
    outputs = ['model.pth', 'report.html']
    with open_run(work_dir, 'adapt', inputs, dict(target=files), lambda _: outputs) as summary:
        if summary is None:
            assert not (work_dir / 'summary.json').exists()
            torch.save({}, work_dir / 'model.pth')
            (work_dir / 'report.html').write_text('report')
            (work_dir / 'summary.json').write_text('{"verdict": "done"}')
    return summary == dict(verdict='done')


def test_input_files_are_compared_by_content(tmp_path):
    frame, work_dir = tmp_path / 'a.png', tmp_path / 'run'
    frame.write_bytes(b'abc')
    assert not run_or_reuse(work_dir, [frame])
    frame = frame.rename(tmp_path / 'moved.png')
    assert run_or_reuse(work_dir, [frame])
    frame.write_bytes(b'abd')
    with pytest.raises(GeoShiftError, match='whose target content differs'):
        run_or_reuse(work_dir, [frame])


@pytest.mark.parametrize('name', ['model.pth', 'report.html', 'summary.json'])
@pytest.mark.parametrize('damage', [os.unlink, lambda path: os.truncate(path, 0)])
def test_incomplete_outputs_are_written_again(name, damage, tmp_path):
    run_or_reuse(tmp_path)
    damage(tmp_path / name)
    assert [run_or_reuse(tmp_path), run_or_reuse(tmp_path)] == [False, True]


def test_read_only_directory_is_reused_only_if_complete(tmp_path, monkeypatch):
    run_or_reuse(tmp_path)
    (tmp_path / '.lock').unlink(missing_ok=True)
    monkeypatch.setattr(os, 'access', lambda *_: False)  # chmod does not restrict root.
    assert run_or_reuse(tmp_path)
    assert not (tmp_path / '.lock').exists()
    os.truncate(tmp_path / 'model.pth', 100)
    with pytest.raises(GeoShiftError, match=r'model\.pth: is missing or truncated'):
        run_or_reuse(tmp_path)
    (tmp_path / 'summary.json').unlink()
    with pytest.raises(GeoShiftError, match='cannot be written'):
        run_or_reuse(tmp_path)


def test_absent_input_equals_none(tmp_path):
    run_or_reuse(tmp_path, effort=1)
    assert run_or_reuse(tmp_path, effort=1, teacher=None)
    with pytest.raises(GeoShiftError, match='whose effort differs'):
        run_or_reuse(tmp_path)


def remove_file_digests(work_dir):
    record = json.loads((work_dir / 'run.json').read_text())
    del record['files']
    (work_dir / 'run.json').write_text(json.dumps(record))


def test_run_json_without_file_digests_is_compared_on_its_own_keys(tmp_path):
    run_or_reuse(tmp_path, seed=0, effort=1)
    remove_file_digests(tmp_path)
    assert run_or_reuse(tmp_path, [__file__], seed=0, teacher=None)
    for name, inputs in dict(teacher=dict(seed=0, teacher='coco'), seed=dict(seed=None)).items():
        with pytest.raises(GeoShiftError, match=f'whose {name} differs'):
            run_or_reuse(tmp_path, **inputs)


@pytest.mark.parametrize(
    ('earlier', 'current'),
    [
        (dict(train_cfg=dict(ignore_iof_thr=-1, a=1)), dict(ignore_iof_thr=0.5, a=1)),
        (dict(train_cfg=dict(a=1)), dict(a=1, ignore_iof_thr=0.5)),
        (dict(train_cfg=dict(a=1)), dict(a=1, ignore_regions=True)),
        ({}, dict(ignore_regions=True)),
    ],
)
def test_run_json_from_before_ignore_regions_still_opens(earlier, current, tmp_path):
    run_or_reuse(tmp_path, config=dict(model=earlier))
    config = dict(model=dict(train_cfg=current))
    with pytest.raises(GeoShiftError, match='whose config differs'):
        run_or_reuse(tmp_path, config=config)
    remove_file_digests(tmp_path)
    assert run_or_reuse(tmp_path, config=config)
