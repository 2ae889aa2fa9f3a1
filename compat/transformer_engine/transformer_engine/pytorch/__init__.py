"""Transformer Engine's layers and contexts for PyTorch."""

from . import fp8
from ._layers import LayerNormLinear, LayerNormMLP, Linear
from ._norms import LayerNorm, RMSNorm
from ._transformer import TransformerLayer
from .fp8 import (
    autocast,
    checkpoint,
    fp8_autocast,
    is_fp8_available,
    is_fp8_block_scaling_available,
    is_mxfp8_available,
    is_nvfp4_available,
)

__all__ = [
    "LayerNorm",
    "LayerNormLinear",
    "LayerNormMLP",
    "Linear",
    "RMSNorm",
    "TransformerLayer",
    "autocast",
    "checkpoint",
    "fp8",
    "fp8_autocast",
    "is_fp8_available",
    "is_fp8_block_scaling_available",
    "is_mxfp8_available",
    "is_nvfp4_available",
]
