"""Matrix products, with the signatures of PyTorch."""

from __future__ import annotations

import sys
from typing import Any

from ._arrays import Array, kind_of
from ._matmul_problem import product
from ._modes import autocast, is_traced


def _multiply(left: Any, right: Any, bias: Any, role: str) -> Any:
    arrays = left, right, bias = autocast(left, right, bias)
    if hasattr(left, "positions24") or hasattr(right, "positions24"):  # It has its own product.
        functional = sys.modules["torch"].nn.functional
        return functional.linear(left, right, bias) if role == "linear" else left @ right
    if is_traced(*arrays):
        from . import ops

        return ops.matmul.product(left, right, bias, role)
    if kind_of(left, "input").needs_gradient(arrays):
        from ._matmul_autograd import Product

        return Product.apply(left, right, bias, role)
    return product(left, right, bias, role)


def matmul(input: Array, other: Array) -> Array:
    """As torch.matmul: vectors, matrices, and batches of matrices that broadcast."""
    output: Array = _multiply(input, other, None, "matmul")
    return output


def linear(input: Array, weight: Array, bias: Array | None = None) -> Array:
    """As torch.nn.functional.linear: input @ weight.T + bias."""
    output: Array = _multiply(input, weight, bias, "linear")
    return output
