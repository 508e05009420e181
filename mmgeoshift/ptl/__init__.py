"""Progressive Transformation Learning (Shen, Lee, Kwon and Bhattacharyya, CVPR 2023)."""

from .cyclegan import CycleGAN
from .gaussian import Gaussian
from .job import PTLJob
from .settings import PTLSettings
from .stages import StageRunner

__all__ = ['CycleGAN', 'Gaussian', 'PTLJob', 'PTLSettings', 'StageRunner']
