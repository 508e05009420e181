# The published procedure, with a GAN that is sized for two CPU cores.
_base_ = ['./ptl_20shot.py', '../_base_/ptl_published.py']

ptl = dict(_base_.published, translation=dict(size=32, channels=16, epochs=20))
