import json
import math
from dataclasses import asdict

import pytest
from mmengine.config import ConfigDict

from mmgeoshift import GeoShiftError
from mmgeoshift.ptl.settings import PTLSettings, parse_settings

POOL = dict(ann_file='pool.json', images='pool')


def parse(**values):
    return parse_settings(PTLSettings, ConfigDict({'pool': POOL, **values}), 'ptl')


def test_valid_settings_serialize_as_given():
    settings = parse(round_share=1, gap=dict(_delete_=True, scales=(64,)), translation={})
    assert json.dumps([asdict(settings)['round_share'], settings.selection.tau]) == '[1, 5.0]'
    assert settings.gap.scales == [64]
    assert settings.translation.size == 256


@pytest.mark.parametrize(
    ('values', 'message'),
    [
        (dict(pool=dict(images='pool')), r'ptl\.pool\.ann_file: Field required$'),
        (dict(pool=dict(POOL, pipeline=())), r'ptl\.pool\.pipeline: '),
        (dict(method='run_ptl'), "ptl.method: .*'whole_pool', 'ptl', .*got 'run_ptl'"),
        (dict(rounds=True), r'ptl\.rounds: '),
        (dict(rounds=2.0), r'ptl\.rounds: '),
        (dict(shots='20'), r'ptl\.shots: '),
        (dict(shots=0), r'ptl\.shots: '),
        (dict(restart=1), r'ptl\.restart: '),
        (dict(round_share=True), r'ptl\.round_share: '),
        (dict(round_share=None), r'ptl\.round_share: '),
        (dict(pretrain_share=math.inf), r'ptl\.pretrain_share: '),
        (dict(gap=None), r'ptl\.gap: expected a dict of metric, scales, candidates, got None'),
        (dict(gap=dict(scales=[])), r'ptl\.gap\.scales: '),
        (dict(gap=dict(scales=[64] * 17)), r'ptl\.gap\.scales: '),
        (dict(gap=dict(scales=[64, 4097])), r'ptl\.gap\.scales\.1: .*4096, got 4097'),
        (dict(translation=dict(rate=1)), r"ptl\.translation: unknown key 'rate'.* lr,"),
    ],
)
def test_error_names_the_invalid_key(values, message):
    with pytest.raises(GeoShiftError, match=message):
        parse(**values)
