# Sec. 5.5: only the homographies learn.
_base_ = './city2mot_geoshift.py'

model = dict(trainable='homographies')
