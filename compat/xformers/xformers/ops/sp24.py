"""2:4 sparsity. Both of the packed back ends are one form here."""

from tilewave.sparse import Sparse24Tensor, sparsify24, sparsify24_like, sparsify24_ste

__all__ = ["Sparse24Tensor", "sparsify24", "sparsify24_like", "sparsify24_ste"]

GRADIENT_SP24, GRADIENT_DENSE, GRADIENT_STE = "24sparse", "24dense", "ste"
BACKEND_CUTLASS, BACKEND_CUSPARSELT, BACKEND_DENSE = "cutlass", "cusparselt", "dense"
