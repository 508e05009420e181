"""``predict`` after an interruption, and with several workers."""

import itertools
import json
import os
import signal
from pathlib import Path

import cv2
import mmcv
import pytest
import torch

from mmgeoshift import GeoShiftError
from mmgeoshift.apis import predict
from mmgeoshift.inference import Predictor
from tests.helpers.footage import encode_video, get_square_index, make_square_frame
from tests.helpers.forks import run_in_fork
from tests.helpers.squares import write_detector

FRAME_COUNT = 14


@pytest.fixture
def arguments(tmp_path):
    """A detector, and a directory with frames 0 to 4, a damaged file, and a video of the others."""
    directory, images = tmp_path / 'frames', [make_square_frame(i) for i in range(FRAME_COUNT)]
    (directory / 'a').mkdir(parents=True)
    for index, image in enumerate(images[:5]):
        cv2.imwrite(str(directory / f'a/{index}.bmp'), image)
    (directory / 'a/00.png').write_text('damaged')
    encode_video(directory / 'b.mp4', images[5:])
    return (*write_detector(tmp_path), directory)


def read_outputs(directory):
    files = (path for path in directory.rglob('*') if path.is_file() and path.name != '.lock')
    return {path.relative_to(directory): path.read_bytes() for path in files}


def record_frames(monkeypatch, fail_at=None, error=KeyboardInterrupt):
    """Return the list that receives the index of each frame that the detector runs on."""
    indices, detect_batch = [], Predictor.detect_batch

    def record_batch(detector, images):
        indices.extend(map(get_square_index, images))
        if fail_at in indices[-len(images) :]:
            raise error
        return detect_batch(detector, images)

    monkeypatch.setattr(Predictor, 'detect_batch', record_batch)
    return indices


def interrupt_predict(arguments, output_directory, frame_index):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        record_frames(patch, frame_index)
        predict(*arguments, output_directory)


@pytest.mark.parametrize(
    ('owner', 'name', 'call_count', 'resume_index'),
    [
        (Path, 'replace', 5, 3),  # The fourth image. The first rename is that of run.json.
        (Path, 'replace', 6, 3),  # The fifth image, which shares a batch with the fourth.
        (mmcv, 'imshow_det_bboxes', 10, 9),  # Inside the video.
        (Path, 'replace', 8, FRAME_COUNT),  # images.json.
    ],
)
def test_killed_run_resumes_with_identical_outputs(
    owner, name, call_count, resume_index, arguments, tmp_path, monkeypatch
):
    function, counter = getattr(owner, name), itertools.count(1)

    def call_or_kill(*args, **kwargs):
        if next(counter) == call_count:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*args, **kwargs)

    def run_until_killed(output_directory):
        setattr(owner, name, call_or_kill)
        predict(*arguments, output_directory)

    expected = predict(*arguments, tmp_path / 'expected')
    assert run_in_fork(run_until_killed, tmp_path / 'out', timeout=60) == -signal.SIGKILL
    assert not (tmp_path / 'out/results.json').exists()
    indices = record_frames(monkeypatch)
    assert predict(*arguments, tmp_path / 'out') == expected
    assert indices == [0, *range(resume_index, FRAME_COUNT)]  # Frame 0 checks the detector.
    assert read_outputs(tmp_path / 'out') == read_outputs(tmp_path / 'expected')


@pytest.mark.parametrize('cut_bytes', [1, 20])
def test_incomplete_line_and_deleted_drawing_are_recomputed(cut_bytes, arguments, tmp_path):
    predict(*arguments, tmp_path / 'expected')
    interrupt_predict(arguments, tmp_path / 'out', 4)
    log = tmp_path / 'out/progress.jsonl'
    log.write_bytes(log.read_bytes()[:-cut_bytes])
    (tmp_path / 'out/drawn/a/1.bmp').unlink()
    interrupt_predict(arguments, tmp_path / 'out', 7)
    names = [json.loads(line)['frame'] for line in log.read_text().splitlines()]
    assert names == [*(f'a/{index}.bmp' for index in range(5)), 'b.mp4#0', 'b.mp4#1']
    predict(*arguments, tmp_path / 'out')
    assert read_outputs(tmp_path / 'out') == read_outputs(tmp_path / 'expected')


def test_resume_rejects_other_inputs(arguments, tmp_path):
    out = tmp_path / 'out'
    interrupt_predict(arguments, out, 5)
    expected = read_outputs(out)
    with pytest.raises(GeoShiftError, match='drawing differs'):
        predict(*arguments, out, score_thr=0.5)
    cv2.imwrite(str(arguments[2] / 'a/2.bmp'), make_square_frame(30))  # Its size is unchanged.
    with pytest.raises(GeoShiftError, match=r'footage differs at frame a/2\.bmp'):
        predict(*arguments, out)
    write_detector(tmp_path)  # New random weights.
    with pytest.raises(GeoShiftError, match='checkpoint differs'):
        predict(*arguments, out)
    assert read_outputs(out) == expected


@pytest.mark.parametrize(('frame_index', 'names'), [(0, 'a/0.bmp'), (3, 'a/3.bmp or a/4.bmp')])
def test_detector_error_names_the_frame(frame_index, names, arguments, tmp_path, monkeypatch):
    record_frames(monkeypatch, frame_index, ValueError('cause'))
    with pytest.raises(GeoShiftError, match=f'frame {names}. ValueError: cause'):
        predict(*arguments, tmp_path / 'out')
    assert (tmp_path / 'out').exists() == (frame_index > 0)


def test_workers_keep_the_order_and_the_thread_count(arguments, tmp_path):
    predict(*arguments, tmp_path / 'expected')
    torch.set_num_threads(3)
    try:
        predict(*arguments, tmp_path / 'out')
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(1)
    assert read_outputs(tmp_path / 'out') == read_outputs(tmp_path / 'expected')
