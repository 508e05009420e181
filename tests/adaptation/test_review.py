from dataclasses import replace

import torch

from mmgeoshift.adaptation.review import select_review_frames
from mmgeoshift.structures.annotated_image import AnnotatedImage


def make_sample(index, *scores):
    sample = AnnotatedImage.from_rows(str(index), (9, 9), [[0, 0, 5, 5, 0, 0]] * len(scores))
    return replace(sample, scores=torch.tensor(scores))


def test_each_tenth_contributes_its_frame_with_most_uncertain_boxes():
    scores = [(), (1.0,), (0.6,)]
    samples = [make_sample(index, *scores[index % 3]) for index in range(30)]
    assert [int(sample.path) for sample in select_review_frames(samples)] == list(range(2, 30, 3))


def test_short_footage_is_selected_whole():
    samples = [make_sample(index, 0.9) for index in range(3)]
    assert [sample.path for sample in select_review_frames(samples)] == ['0', '1', '2']
