_base_ = './ptl_20shot.py'

ptl = dict(shots=50)
