import json

import cv2
import numpy as np
import pytest
from mmdet.apis import inference_detector, init_detector
from typer.testing import CliRunner

from mmgeoshift import GeoShiftError
from mmgeoshift.apis import evaluate
from mmgeoshift_cli import app
from tests.helpers.adaptation import draw_boxes
from tests.helpers.plain_coco import compute_coco_stats
from tests.helpers.squares import write_detector

AP_KEYS = ('ap', 'ap50', 'ap75')


@pytest.fixture(scope='module')
def arguments(tmp_path_factory):
    """Squares of all sizes, whose labels are displaced, missing or crowds."""
    root, rng = tmp_path_factory.mktemp('evaluate'), np.random.default_rng(0)
    images, annotations = [], []
    for image_id in range(10, 22):
        boxes = [
            [x, y, x + s, y + s]
            for y in (9, 260)
            for x in (9, 330)
            for s in [rng.integers(24, 150)]
        ]
        cv2.imwrite(root / f'{image_id}.png', draw_boxes(boxes[:2], boxes[2:], (512, 640)))
        images.append(dict(id=image_id, file_name=f'{image_id}.png', width=640, height=512))
        for (x, y, right, _), category_id in zip(boxes, (7, 7, 3, 3), strict=True):
            side, iscrowd = int(right - x), int(rng.random() < 0.1)
            bbox = [x + int(rng.integers(side // 3)), y, side, side]
            record = dict(image_id=image_id, category_id=category_id, bbox=bbox, area=side**2)
            if rng.random() < 0.9:
                annotations.append(dict(record, id=len(annotations) + 1, iscrowd=iscrowd))
    categories = [dict(id=3, name='Green'), dict(id=7, name='red')]
    coco = dict(images=images, annotations=annotations, categories=categories)
    (root / 'val.json').write_text(json.dumps(coco))
    return (*write_detector(root, ('red', 'green', 'blue')), root / 'val.json', root)


def test_figures_equal_those_of_mmdet_and_pycocotools(arguments):
    config, checkpoint, val, image_dir = arguments
    model, coco = init_detector(config, str(checkpoint), 'red', 'cpu'), json.loads(val.read_text())
    results = []
    for image in coco['images']:
        boxes = inference_detector(model, str(image_dir / image['file_name'])).pred_instances
        for (x, y, x2, y2), score, label in zip(
            boxes.bboxes.tolist(), boxes.scores, boxes.labels, strict=True
        ):
            record = dict(image_id=image['id'], category_id=(7, 3)[label], score=float(score))
            results.append(dict(record, bbox=[x, y, x2 - x, y2 - y]))

    result = evaluate(*arguments)
    expected = compute_coco_stats(coco, results)
    actual = [result[key] for key in AP_KEYS] + [row['ap'] for row in result['by_size'].values()]
    assert actual == pytest.approx(expected, abs=0.051)
    assert 0 < result['ap_interval'][0] < result['ap'] < result['ap_interval'][1] < 100
    assert [row['name'] for row in result['by_class']] == ['red', 'green']
    for row, category_id in zip(result['by_class'], (7, 3), strict=True):
        expected = compute_coco_stats(coco, results, [category_id])[:3]
        assert [row[key] for key in AP_KEYS] == pytest.approx(expected, abs=0.051)
    assert result['frames'] == 12
    assert result['boxes'] == sum(not record['iscrowd'] for record in coco['annotations'])
    assert json.loads(json.dumps(result)) == result


def test_command_prints_selected_class(arguments):
    config, checkpoint, val, image_dir = map(str, arguments)
    options = ['--val', val, '--val-images', image_dir, '--classes', 'GREEN']
    output = CliRunner().invoke(app, ['evaluate', config, checkpoint, *options]).output
    green = evaluate(*arguments)['by_class'][1]
    [row] = [line.split() for line in output.splitlines() if line.startswith('all ')]
    assert [float(cell) for cell in row[1::4]] == [green[key] for key in AP_KEYS]
    for text in ('12 frames', 'green (', 'small', 'ms per frame on cpu', 'threshold'):
        assert text in output
    assert 'red (' not in output


def test_bad_input_is_rejected(arguments, tmp_path):
    with pytest.raises(GeoShiftError, match=r"val.json: contains no box of \['blue'\]"):
        evaluate(*arguments, classes=['blue'])
    with pytest.raises(GeoShiftError, match=r'10\.png'):
        evaluate(*arguments[:3], tmp_path)
