from mmgeoshift.ptl.training import get_warmup_schedulers, scale_schedule


def test_scale_schedule_scales_iteration_counts():
    schedule = [dict(type='LinearLR', begin=0, end=1000), dict(milestones=[5000], gamma=0.1)]
    expected = [dict(type='LinearLR', begin=0, end=100), dict(milestones=[500], gamma=0.1)]
    assert scale_schedule(schedule, 0.1) == expected
    assert scale_schedule(None, 0.1) == []


def test_warmup_schedulers_exclude_decay():
    warmup = dict(type='LinearLR', start_factor=0.01, end=50)
    decay = dict(type='LinearLR', start_factor=1, end_factor=0.1, begin=50)
    assert get_warmup_schedulers([warmup, decay, dict(type='MultiStepLR', milestones=[90])]) == [
        warmup
    ]
    assert get_warmup_schedulers(dict(type='CosineAnnealingLR')) == []
