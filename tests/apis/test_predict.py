import json
import os

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from typer.testing import CliRunner

from mmgeoshift import GeoShiftError
from mmgeoshift.apis import convert, predict
from mmgeoshift.datasets.io.frame_source import FrameSource
from mmgeoshift.datasets.io.images import read_image
from mmgeoshift_cli import app
from tests.helpers.footage import RAW_OFFSET, encode_video, make_square_frame
from tests.helpers.squares import write_detector, write_frames


def run_predict(directory, footage, *options):
    argv = ['predict', *write_detector(directory), footage, '--out', directory / 'out', *options]
    return CliRunner().invoke(app, [str(arg) for arg in argv]).output


def compute_ap50(annotations, output_directory):
    ground_truth = COCO(annotations)
    results = ground_truth.loadRes(str(output_directory / 'results.json'))
    evaluation = COCOeval(ground_truth, results, 'bbox')
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return round(100 * evaluation.stats[1])


def test_directory_input_writes_coco_results_and_drawn_frames(tmp_path):
    directory, out = write_frames(tmp_path / 'frames', 40, frames=2), tmp_path / 'out'
    assert '8 boxes' in run_predict(tmp_path, directory)
    results = COCO(out / 'images.json').loadRes(str(out / 'results.json'))
    ground_truth = json.loads((tmp_path / 'frames.json').read_text())['annotations']
    actual = sorted((r['image_id'], r['category_id'], *r['bbox']) for r in results.anns.values())
    expected = sorted((r['image_id'] + 1, r['category_id'] - 6, *r['bbox']) for r in ground_truth)
    for actual_row, expected_row in zip(actual, expected, strict=True):
        assert actual_row[:2] == expected_row[:2]
        assert actual_row[2:] == pytest.approx(expected_row[2:], abs=2)
    assert (read_image(out / 'drawn' / '1.png') != read_image(directory / '1.png')).any()


def test_video_results_and_drawing_keep_the_timestamps(tmp_path):
    video = encode_video(tmp_path / 'in.mp4', [make_square_frame(i) for i in range(3)], [0, 1, 5])
    assert predict(*write_detector(tmp_path), video, tmp_path / 'out').frames == 3
    results = COCO(tmp_path / 'out/images.json').loadRes(str(tmp_path / 'out/results.json'))
    assert [row['image_id'] for row in results.anns.values()] == [0, 1, 2]
    assert [image['timestamp'] for image in results.imgs.values()] == [0, 0.1, 0.5]
    drawn = FrameSource(tmp_path / 'out' / 'drawn.mp4')
    assert [frame.timestamp for frame in drawn] == [0, 0.1, 0.5]


def test_mixed_directory_is_read_again_without_the_output_inside_it(tmp_path):
    directory, images = tmp_path / 'frames', [make_square_frame(i) for i in range(2)]
    directory.mkdir()
    encode_video(directory / 'a.avi', [i[:63, :159] for i in images], None, 'ffv1', 'bgr0')
    encode_video(directory / 'b.mp4', images)
    cv2.imwritemulti(str(directory / 'c.tif'), images)
    cv2.imwrite(str(directory / 'd.png'), images[0])
    detector_files, out = write_detector(tmp_path), directory / 'out'
    for _ in range(2):
        assert predict(*detector_files, directory, out).boxes == 7
    actual = {image['id']: image['file_name'] for image in COCO(out / 'images.json').imgs.values()}
    expected = ['c.tif#0', 'd.png', 'a.avi#0', 'a.avi#1', 'b.mp4#0', 'b.mp4#1', 'c.tif#1']
    assert actual == dict(enumerate(expected, 1))
    assert len(list(FrameSource(out / 'drawn'))) == 7


def test_raw_frames_are_mapped_with_a_notice(tmp_path):
    cv2.imwrite(str(tmp_path / 'a.png'), make_square_frame(0).astype(np.uint16) + RAW_OFFSET)
    assert '7680 to 7935, is mapped to 0-255.\n1 boxes' in run_predict(tmp_path, tmp_path / 'a.png')


def test_ids_agree_with_convert(tmp_path):
    root = tmp_path / 'data'
    for name in ('images', 'labels'):
        (root / name).mkdir(parents=True)
    (root / 'classes.txt').write_text('red\ngreen\n')
    (root / 'images/0.png').write_text('damaged')
    cv2.imwrite(str(root / 'images/1.png'), np.zeros((64, 160), np.uint8))
    for index in (2, 3, 10):
        cv2.imwrite(str(root / f'images/{index}.png'), make_square_frame(6 * index))
        (root / f'labels/{index}.txt').write_text(f'0 {(20 + 12 * index) / 160} .3125 .125 .3125')
    predict(*write_detector(tmp_path), root, tmp_path / 'out')
    (root / 'images/0.png').write_bytes((root / 'images/1.png').read_bytes())
    convert('yolo', root, tmp_path / 'ann.json')
    assert compute_ap50(tmp_path / 'ann.json', tmp_path / 'out') == 100


def test_both_commands_print_their_category_ids(tmp_path):
    root, annotations = tmp_path / 'data', tmp_path / 'ann.json'
    root.mkdir()
    (root / 'classes.txt').write_text('green\nred\n')
    cv2.imwrite(str(root / 'a.png'), make_square_frame(0))
    (root / 'a.txt').write_text('1 .125 .3125 .125 .3125')
    argv = ['convert', 'yolo', str(root), '--out', str(annotations)]
    assert 'red (and 0 to ignore), category_id 2' in CliRunner().invoke(app, argv).output
    assert '1=red, 2=green' in run_predict(tmp_path, root)
    predict(*write_detector(tmp_path), root, tmp_path / 'scored', annotations=annotations)
    assert compute_ap50(annotations, tmp_path / 'scored') == 100


def test_annotations_give_the_images_and_ids(tmp_path):
    directory, path = write_frames(tmp_path / 'frames', 40, frames=3), tmp_path / 'frames.json'
    coco = json.loads(path.read_text())
    coco['categories'] = [dict(id=90, name='dog'), dict(id=7, name='RED')]
    coco['images'] = [image | dict(id=500 - image['id']) for image in coco['images'][:2]]
    coco['images'][1]['file_name'] = '../1.png'
    (directory / '1.png').rename(tmp_path / '1.png')
    coco['annotations'] = [
        row | dict(id=index, image_id=500 - row['image_id'], area=6400, iscrowd=0)
        for index, row in enumerate(coco['annotations'], 1)
        if row['image_id'] < 2 and row['category_id'] == 7
    ]
    path.write_text(json.dumps(coco | dict(info={})))
    output = run_predict(tmp_path, directory, '--annotations', path)
    assert "matches ['dog']" in output and "no category for ['green']" in output
    assert '4 boxes in 2 frames' in output
    assert compute_ap50(path, tmp_path / 'out') == 100
    assert (tmp_path / 'out/drawn/__/1.png').exists()


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        (dict(images=[dict(id=1, file_name='x.png')]), r'not in .*\n  x\.png'),
        (dict(images=[dict(id=1, file_name=f'{i}.png') for i in (0, 1)]), 'same id'),
        (dict(images=[dict(id=1)]), 'lacks the key'),
        (dict(categories=[dict(id=1, name='dog')]), 'no category is a class'),
    ],
)
def test_invalid_annotations_are_rejected_before_any_output(change, message, tmp_path):
    directory, path = write_frames(tmp_path / 'frames', 40, frames=2), tmp_path / 'frames.json'
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(GeoShiftError, match=message):
        predict(*write_detector(tmp_path), directory, tmp_path / 'out', annotations=path)
    assert not (tmp_path / 'out').exists()


def test_repeated_input_option_is_rejected(tmp_path):
    assert 'only once' in run_predict(tmp_path, tmp_path, '--annotations=a', '--annotations=b')


def test_skipped_files_are_counted_and_listed(tmp_path):
    directory = write_frames(tmp_path / 'frames', 40, frames=2)
    for name in ('00.jpg', 'Thumbs.db', os.fsdecode(b'\xff.png')):
        (directory / name).write_text('no')
    cv2.imwrite(str(directory / '01.png'), np.zeros((1, 2000), np.uint8))
    output = run_predict(tmp_path, directory)
    assert '01.png: 2000 x 1' in output
    assert 'Skipped files: 4\n  00.jpg: damaged' in output
    assert 'Thumbs.db: not named as an image' in output and '8 boxes in 2 frames' in output


def test_output_of_different_input_is_not_overwritten(tmp_path):
    detector_files, out = write_detector(tmp_path), tmp_path / 'out'
    predict(*detector_files, write_frames(tmp_path / 'a', 40, frames=1), out)
    with pytest.raises(GeoShiftError, match='footage'):
        predict(*detector_files, write_frames(tmp_path / 'b', 30, frames=1), out)


@pytest.mark.parametrize(
    ('argv', 'message'),
    [
        (['a.py', 'frames'], 'CONFIG CHECKPOINT FOOTAGE'),
        (['a.onnx'], 'CONFIG CHECKPOINT FOOTAGE'),
        (['a.onnx', 'a.pth', 'frames'], 'takes no checkpoint'),
        (['a.onnx', 'frames', '--device', 'cuda'], 'runs on the CPU'),
        (['a.ONNX', 'frames'], 'a.ONNX: no such file'),
    ],
)
def test_invalid_detector_arguments_are_rejected(argv, message, tmp_path):
    result = CliRunner().invoke(app, ['predict', *argv, '--out', str(tmp_path / 'out')])
    assert result.exit_code and message in result.output
    assert not (tmp_path / 'out').exists()
