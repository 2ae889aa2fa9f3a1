"""The functions as operators, `torch.ops.tilewave.*`, for graphs to hold.

An eager call skips them, since an operator costs more than the rest of a small call. They are
registered when first traced; import this module before loading a saved graph that has them.
"""

from . import attention, conv, indexing, matmul, scaled, sparse, swiglu

__all__ = ["attention", "conv", "indexing", "matmul", "scaled", "sparse", "swiglu"]
