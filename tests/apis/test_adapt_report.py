"""The recommendation of ``adapt``, in its summary, in the terminal and in a browser."""

import json

import pytest
import torch

from mmgeoshift.adaptation.comparison import find_zoom
from mmgeoshift.adaptation.recommendation import find_regressions, select_detector
from mmgeoshift.apis import Effort, adapt, evaluate
from mmgeoshift.datasets.io.images import write_image
from mmgeoshift.inference.view_configs import build_resized_config
from mmgeoshift_cli.results import print_adaptation
from tests.helpers.adaptation import (
    build_job,
    draw_boxes,
    load_square_detector,
    load_state_dict,
    mock_fine_tune,
)
from tests.helpers.browser import needs_browser, open_page
from tests.helpers.squares import write_detector, write_frames

MARKUP = '<img src=x onerror="document.title=1">{{ 7 * 7 }}'


@pytest.fixture
def run_adapt(tmp_path, monkeypatch):
    """Adapt to squares of 16 pixels, and validate on squares of ``val_size``."""
    mock_fine_tune(monkeypatch)
    base_files, target = write_detector(tmp_path), write_frames(tmp_path / 'target', 16, frames=4)

    def run_adapt(val_size=None, name='w', **options):
        if val_size:
            if not (tmp_path / 'val').exists():
                write_frames(tmp_path / 'val', val_size, frames=4)
            options.update(val=tmp_path / 'val.json', val_images=tmp_path / 'val')
        return adapt(*base_files, target, tmp_path / name, effort=Effort(4, 0, 3), **options)

    return run_adapt


def test_val_changes_no_result_and_agrees_with_evaluate(run_adapt, tmp_path):
    summary, unlabelled = run_adapt(16, report_frames=False), run_adapt(name='unlabelled')
    work_dir, other_dir = tmp_path / 'w', tmp_path / 'unlabelled'
    assert (work_dir / 'adapted.py').read_text() == (other_dir / 'adapted.py').read_text()
    for name in ('student.pth', 'adapted.pth'):
        actual, expected = (load_state_dict(path / name) for path in (work_dir, other_dir))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    for recommendation in (summary['recommendation'], unlabelled['recommendation']):
        assert recommendation['headline'].startswith('Deploy adapted.pth with adapted.py')
    assert 'not accuracy' in unlabelled['recommendation']['details'][-1]
    assert 'ap' not in unlabelled['detectors']['adapted']

    files = work_dir / 'adapted.py', work_dir / 'adapted.pth'
    expected = evaluate(*files, tmp_path / 'val.json', tmp_path / 'val')
    row = summary['detectors']['adapted']
    for key in ('ap', 'ap50', 'ap_interval', 'by_class', 'score_thr', 'precision', 'recall'):
        assert row[key] == expected[key]
    assert summary['detectors']['resized']['pixels'] == pytest.approx(row['pixels'], rel=0.1)
    assert summary['reference'] == dict(frames=4, boxes=16, is_val=True)
    assert 'image/jpeg' not in (work_dir / 'report.html').read_text()


@needs_browser
def test_fall_on_val_is_the_headline(run_adapt, tmp_path, capsys):
    summary = run_adapt(60)  # Enlarging these squares loses them.
    recommendation = summary['recommendation']
    assert (recommendation['detector'], recommendation['regressions']) == ('stock', ['adapted'])
    capsys.readouterr()
    print_adaptation(summary)
    lines = capsys.readouterr().out.strip().splitlines()
    assert lines[0].startswith('Accuracy fell on --val: adapted AP 0.0, down from ')
    assert lines[1] == 'Keep your current config and checkpoint.'
    with open_page(tmp_path / 'w' / 'report.html') as page:
        assert page.inner_text('h1.regression') == lines[0]
        assert page.inner_text('.recommended').startswith('stock')
        assert '4 frames' in page.inner_text('#method')
        assert page.locator('section').first.get_attribute('id') == 'worst'
        assert page.locator('#worst .after').first.locator('.lost').count() == 4


@needs_browser
def test_report_shows_scores_and_escapes_markup(run_adapt, tmp_path):
    write_detector(tmp_path, (MARKUP, 'green'))
    (tmp_path / 'target' / MARKUP).touch()
    summary = run_adapt()
    with open_page(tmp_path / 'w' / 'report.html') as page:
        assert page.inner_text('h1') == summary['recommendation']['headline']
        assert page.inner_text('#verdict') == summary['verdict']
        assert page.inner_text('#classes') == f'{MARKUP}, green'
        assert page.inner_text('#skipped').startswith(MARKUP)
        for name in ('stock', 'student', 'adapted', 'resized'):
            assert f'{summary["detectors"][name]["latency_ms"]} ms' in page.inner_text('#detectors')
        assert 'embeds frames' in page.inner_text('#privacy')
        assert page.locator('#views rect').count() == len(summary['views'])
        assert (
            page.locator('#best .example').count() == page.locator('#worst .example').count() == 2
        )
        figure = page.locator('#best .after').first
        assert figure.bounding_box()['width'] > 900
        assert figure.locator('rect').count() == 4
        texts = figure.locator('text').all_text_contents()
        assert sum(text.startswith(MARKUP) for text in texts) == 2
        assert all(0.5 < float(text.split()[-1]) <= 1 for text in texts)


def test_resize_that_beats_student_is_written(run_adapt, tmp_path, monkeypatch):
    mock_fine_tune(monkeypatch, aspect_penalty=50)  # The student misses rectangles.
    write_frames(tmp_path / 'val', 16, frames=4)
    coco = json.loads((tmp_path / 'val.json').read_text())
    for record in coco['annotations']:
        record['bbox'][2] *= 2
    (tmp_path / 'val.json').write_text(json.dumps(coco))
    for image in coco['images']:
        boxes = [r['bbox'] for r in coco['annotations'] if r['image_id'] == image['id']]
        boxes = [[x, y, x + width, y + height] for x, y, width, height in boxes]
        pixels = draw_boxes(boxes[::2], boxes[1::2], (512, 640))
        write_image(tmp_path / 'val' / image['file_name'], pixels)
    # With a source, adapted.py runs the student.
    source = dict(
        source_images=write_frames(tmp_path / 'source', 40), source=tmp_path / 'source.json'
    )
    summary = run_adapt(16, report_frames=False, **source)
    assert summary['recommendation']['config'] == 'resized.py'
    files = tmp_path / 'w' / 'resized.py', tmp_path / 'w' / 'resized.pth'
    actual = evaluate(*files, tmp_path / 'val.json', tmp_path / 'val')['ap']
    assert actual == summary['detectors']['resized']['ap'] > summary['val_ap']['stock']
    assert load_state_dict(files[1])['aspect_penalty'] == 0.5


@pytest.mark.parametrize('pixel_ratio', [0.5, 1.8, 3.3])
def test_resize_has_requested_pixels(pixel_ratio, tmp_path):
    job = build_job(load_square_detector(tmp_path), [draw_boxes()])
    cfg = build_resized_config(job.base_detector.cfg, find_zoom(job, pixel_ratio))
    detector = job.base_detector.rebuild(cfg)
    detector.detect(draw_boxes())
    *_, height, width = detector.model.input_shapes[-1]
    assert height * width / (256 * 320) == pytest.approx(pixel_ratio, abs=0.15)


@pytest.mark.parametrize(
    ('scores', 'adapted_pixels', 'expected'),
    [
        ((30, 35, 35.4), 3, 'student'),
        ((30, 35, 35.5), 3, 'adapted'),
        ((30, 29, 30.2), 3, 'stock'),
        ((30, 30, 29.9), 0.5, 'stock'),
    ],
)
def test_more_pixels_must_add_ap(scores, adapted_pixels, expected):
    pixels = dict(stock=1, student=1, adapted=adapted_pixels)
    rows = {k: dict(ap=ap, pixels=pixels[k]) for k, ap in zip(pixels, scores, strict=True)}
    assert select_detector(rows) == expected


def test_fall_in_ap50_alone_is_a_regression_but_not_of_the_control():
    scores = dict(stock=(30, 60), student=(31, 59), adapted=(30, 60), resized=(9, 9))
    rows = {name: dict(ap=ap, ap50=ap50) for name, (ap, ap50) in scores.items()}
    assert find_regressions(rows) == dict(student='student AP50 59, down from 60')


def test_summary_without_recommendation_is_printed(capsys):
    print_adaptation(dict(verdict='Done.', val_ap50=dict(stock=50.0)))
    assert capsys.readouterr().out == 'Done.\nOn --val, stock    AP50  50.0\n'
