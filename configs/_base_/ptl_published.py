# PTL as published: each round trains a new detector and a new GAN, and measures the whole pool.
published = dict(
    method='ptl',
    round_share=1.0,
    pretrain_share=None,
    restart=True,
    paste=False,
    gap=dict(candidates=None),
    selection=dict(strategy='weighted', tau=5),
    translation=dict(size=256, channels=64, blocks=9, epochs=100, batch_size=8),
)
