"""Homographies, camera models and resampling in pure torch.

Coordinate convention: pixel ``i`` covers ``[i, i + 1)``. A homography acts on normalised
coordinates, which are centred on the unpadded image and divided by half its longer side, with x to
the right and y down. ``H`` (Eq. 1 of the GeoShift paper) maps the image to the view.
"""

from .camera import PinholeCamera
from .homography import IDENTITY, PARAMETER_NAMES, sample_covering_homographies, sample_homographies
from .pit import PIT
from .sampling import unwarp_features, warp_images

__all__ = [
    'IDENTITY',
    'PARAMETER_NAMES',
    'PIT',
    'PinholeCamera',
    'sample_covering_homographies',
    'sample_homographies',
    'unwarp_features',
    'warp_images',
]
