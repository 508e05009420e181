_base_ = './visdrone_20shot.py'

ptl = dict(shots=50)
