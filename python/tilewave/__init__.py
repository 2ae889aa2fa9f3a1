"""Fast convolution, attention and matrix products, on PyTorch tensors and NumPy arrays."""

import importlib as _importlib
import typing as _typing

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
from ._indexing import index_select_cat, scaled_index_add
from ._matmul import linear, matmul
from ._native import version as _version
from ._scaled_mm import scaled_mm
from ._sdpa import scaled_dot_product_attention
from ._state import options, trace
from ._swiglu import swiglu

if _typing.TYPE_CHECKING:
    from . import distributed as distributed
    from ._swiglu_autograd import SwiGLU as SwiGLU
    from .sparse import Sparse24Tensor as Sparse24Tensor
    from .sparse import sparsify24 as sparsify24
    from .sparse import sparsify24_like as sparsify24_like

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
    "index_select_cat",
    "linear",
    "matmul",
    "merge_attention",
    "options",
    "scaled_dot_product_attention",
    "scaled_index_add",
    "scaled_mm",
    "summary",
    "swiglu",
    "trace",
]

# These need PyTorch, so each is imported when it is first used.
_MODULES = dict.fromkeys(("Sparse24Tensor", "sparsify24", "sparsify24_like"), ".sparse")
_MODULES["SwiGLU"] = "._swiglu_autograd"


def __getattr__(name: str) -> _typing.Any:
    if name == "distributed":
        return _importlib.import_module(".distributed", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(_importlib.import_module(_MODULES[name], __name__), name)
    return globals()[name]


_when_imported("transformers.modeling_utils", _register_with_transformers)
