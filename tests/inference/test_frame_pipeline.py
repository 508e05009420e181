"""The detector gets what its own pipeline gives it, as mmdet's ``inference_detector`` shows."""

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector

from mmgeoshift import GeoShiftError
from mmgeoshift.datasets.io import FrameSource
from mmgeoshift.inference.frame_pipeline import FramePipeline
from mmgeoshift.inference.loading import load_detector
from mmgeoshift.inference.view_configs import (
    build_mapped_config,
    build_resized_config,
    build_stock_mapping_config,
    build_views_config,
    check_resizable,
)
from mmgeoshift.structures.annotated_image import AnnotatedImage
from mmgeoshift.structures.view import View
from tests.helpers.footage import RAW_OFFSET, encode_video, make_square_frame
from tests.helpers.squares import write_detector

IMAGE = make_square_frame(0)
RAW = IMAGE.astype(np.uint16) + RAW_OFFSET


def load_with_loader(directory, **loader):
    detector = load_detector(*write_detector(directory), 'cpu')
    detector.cfg.test_dataloader.dataset.pipeline[0].update(loader)
    return detector.rebuild(detector.cfg)


def assert_matches_mmdet(detector, frames, path):
    detector.model.cfg = detector.cfg
    expected = inference_detector(detector.model, str(path)).pred_instances.bboxes
    assert expected.flatten().tolist() == pytest.approx([10, 10, 30, 30], abs=0.6)
    torch.testing.assert_close(detector.detect(frames.first.image).bboxes, expected)


@pytest.mark.parametrize('zoom', [1, 1.5])
@pytest.mark.parametrize(
    ('loader', 'image'),
    [
        (dict(type='LoadRawCounts'), RAW),
        (dict(color_type='unchanged', to_float32=True), IMAGE.astype(np.uint16)),
        (dict(imdecode_backend='pillow'), IMAGE),
    ],
)
def test_loading_transform_is_applied(loader, image, zoom, tmp_path):
    cv2.imwrite(str(tmp_path / 'a.png'), image)
    detector = load_with_loader(tmp_path, **loader)
    detector = detector.rebuild(build_resized_config(detector.cfg, zoom))
    frames = FrameSource(tmp_path / 'a.png', detector.pipeline.transforms)
    assert frames.notice is None
    assert_matches_mmdet(detector, frames, tmp_path / 'a.png')
    sample = AnnotatedImage.from_rows(str(tmp_path / 'a.png'), (64, 160), [])
    np.testing.assert_array_equal(frames.load_image(sample), IMAGE)
    with pytest.raises(GeoShiftError, match='EXIF'):
        frames.check_images([AnnotatedImage.from_rows(sample.path, (160, 64), [])])


def test_wrapped_detectors_pad_as_the_pipeline_does(tmp_path):
    cfg = (detector := load_with_loader(tmp_path)).cfg
    pad = dict(type='Pad', size_divisor=32, pad_val=dict(img=(114, 114, 114)))
    cfg.test_dataloader.dataset.pipeline.insert(2, pad)
    assert detector.build_fast_copy().model.pad_val == [114] * 3
    assert build_views_config(cfg, [View()], 40, None).model.pad_val == [114] * 3


@pytest.mark.parametrize(('color_type', 'dtype'), [('grayscale', 'uint8'), ('unchanged', 'uint16')])
def test_geometry_is_measured_in_the_format_of_the_frames(color_type, dtype, tmp_path):
    class RequireFormat:
        def __call__(self, results):
            assert (results['img'].ndim, results['img'].dtype) == (2, dtype)
            return results

    detector = load_with_loader(tmp_path, color_type=color_type)
    detector.cfg.test_dataloader.dataset.pipeline.insert(1, dict(type=RequireFormat))
    pipeline = FramePipeline(detector.cfg)
    if color_type == 'unchanged':
        pipeline(RAW[..., 2])
    assert pipeline.get_resized_size((512, 640)) == (256, 320)


def test_wrapped_detector_rejects_an_incomplete_checkpoint_without_the_guard(tmp_path):
    detector = load_with_loader(tmp_path).build_fast_copy()
    detector.model.load_state_dict({}, strict=False)
    with pytest.raises(GeoShiftError, match=r'backbone\.weight is missing'):
        detector.detect(IMAGE)


def test_unregistered_loader_is_named(tmp_path):
    with pytest.raises(GeoShiftError, match='LoadAbsent: the transform cannot be built'):
        load_with_loader(tmp_path, type='LoadAbsent')


def test_custom_loader_reads_its_own_format_and_rejects_video(tmp_path):
    pipeline = [dict(type='LoadRawCounts')]
    np.save(tmp_path / 'a.npy', RAW)
    (tmp_path / 'notes.txt').touch()
    frames = FrameSource(tmp_path, pipeline)
    np.testing.assert_array_equal([frame.image for frame in frames], [IMAGE])
    assert 'LoadRawCounts cannot load it' in frames.skipped['notes.txt']
    with pytest.raises(GeoShiftError, match=r'a\.mp4: .*LoadRawCounts.*video frames'):
        FrameSource(encode_video(tmp_path / 'a.mp4', [IMAGE]), pipeline)


@pytest.mark.parametrize(
    ('color_type', 'expected'),
    [('color', IMAGE[..., [2, 2, 2]]), ('grayscale', IMAGE[..., 2]), ('unchanged', RAW[..., 2])],
)
def test_color_type_applies_to_16_bit_video(color_type, expected, tmp_path):
    path = encode_video(tmp_path / 'a.mkv', [RAW[..., 2].copy()], codec='ffv1', pix_fmt='gray16le')
    frames = FrameSource(path, [dict(type='LoadImageFromFile', color_type=color_type)])
    np.testing.assert_array_equal(frames.first.image, expected, strict=True)


def test_written_config_applies_the_intensity_mapping(tmp_path):
    cv2.imwrite(str(path := tmp_path / 'raw.png'), RAW)
    cv2.imwrite(str(tmp_path / 'plain.png'), IMAGE)
    detector = load_with_loader(tmp_path, to_float32=True)
    frames = FrameSource(path, detector.pipeline.transforms)
    assert '7680 to 7935' in frames.notice
    cfg = build_mapped_config(detector.cfg, frames.intensity_range)
    check_resizable(cfg)
    cfg = build_resized_config(cfg, 1.5)
    assert_matches_mmdet(detector.rebuild(cfg), frames, path)
    assert_matches_mmdet(detector.rebuild(cfg), frames, tmp_path / 'plain.png')

    cv2.imwrite(str(tmp_path / 'float.tif'), RAW[..., 2].astype(np.float32))
    deployed = detector.rebuild(cfg)
    deployed.model.cfg = cfg
    result = inference_detector(deployed.model, str(tmp_path / 'float.tif'))
    assert result.pred_instances.labels.tolist() == [0, 1]  # White is both red and green.

    # A deployed range is fixed, whatever the range of later footage.
    cv2.imwrite(str(tmp_path / 'dim.png'), RAW.clip(0, RAW_OFFSET + 100))
    later = FrameSource(tmp_path / 'dim.png', cfg.test_dataloader.dataset.pipeline)
    assert (later.first.image.max(), later.notice) == (100, None)

    stock = detector.rebuild(build_stock_mapping_config(cfg))
    assert 'MapIntensityRange' not in str(stock.cfg.to_dict())
    assert_matches_mmdet(stock, FrameSource(path, stock.pipeline.transforms), path)
