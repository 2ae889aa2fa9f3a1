"""Fast convolution, attention and matrix products, on PyTorch tensors and NumPy arrays."""

from . import fp8
from ._append import append_kv
from ._attention import (
    attention,
    attention_backward,
    attention_paged,
    attention_varlen,
    merge_attention,
)
from ._conv import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from ._dropin import disable, enable, summary
from ._dropin import register_with_transformers as _register_with_transformers
from ._imports import when_imported as _when_imported
from ._matmul import linear, matmul
from ._native import version as _version
from ._scaled_mm import scaled_mm
from ._sdpa import scaled_dot_product_attention
from ._state import options, trace

__version__ = _version()

__all__ = [
    "append_kv",
    "attention",
    "attention_backward",
    "attention_paged",
    "attention_varlen",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "disable",
    "enable",
    "fp8",
    "linear",
    "matmul",
    "merge_attention",
    "options",
    "scaled_dot_product_attention",
    "scaled_mm",
    "summary",
    "trace",
]

_when_imported("transformers.modeling_utils", _register_with_transformers)
