"""Tilewave's FP8 behind the interface of Transformer Engine. This is not NVIDIA's library."""

from . import common, pytorch
from .version import __version__

__all__ = ["__version__", "common", "pytorch"]
