# The controls' resize transforms, for the small tasks' size of 640 x 384.
_base_ = './controls.py'


def scale_size(zoom):
    return round(640 * zoom), round(384 * zoom)


wide = dict(
    resize=dict(
        type='RandomChoiceResize',
        scales=[scale_size(z) for z in _base_.wide.zooms],
        keep_ratio=True,
    )
)
multi_scale = dict(
    resize=dict(type='Resize', scale=scale_size(_base_.multi_scale.zoom), keep_ratio=True)
)
