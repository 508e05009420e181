_base_ = './okutama_20shot.py'

ptl = dict(shots=50)
