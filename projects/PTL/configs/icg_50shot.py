_base_ = './icg_20shot.py'

ptl = dict(shots=50)
