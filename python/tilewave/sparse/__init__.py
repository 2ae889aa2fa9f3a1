"""2:4 sparsity for PyTorch, with the signatures of xFormers. See docs/operators.md."""

from ._prune import sparsify24, sparsify24_like, sparsify24_ste
from ._tensor import Sparse24Tensor

__all__ = ["Sparse24Tensor", "sparsify24", "sparsify24_like", "sparsify24_ste"]
