"""Fast convolution, attention and matrix products, on PyTorch tensors and NumPy arrays."""

from ._attention import attention, scaled_dot_product_attention
from ._conv import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from ._matmul import linear, matmul
from ._native import version as _version
from ._state import options, trace

__version__ = _version()

__all__ = [
    "attention",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "linear",
    "matmul",
    "options",
    "scaled_dot_product_attention",
    "trace",
]
