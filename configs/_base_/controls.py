# Two controls that use no target data.
# Source only, at log-uniform zooms from 1/3 to 3, with an EMA of the weights as in Mean Teacher.
wide = dict(
    zooms=[3 ** (step / 6) for step in range(-6, 7)],
    custom_hooks=[dict(type='EMAHook', momentum=0.01, update_buffers=True)],
)
# Testing at 0.5, 1 and 1.6 times the test size costs 3.8 times the pixels. adapt's budget is 4.
# The test pipeline resizes by `zoom`, and the views of a MultiViewDetector shrink from there.
multi_scale = dict(
    zoom=1.6,
    views=[dict(homography=[zoom / 1.6, zoom / 1.6, 0, 0]) for zoom in (0.5, 1, 1.6)],
)
