"""The operator of matrix products."""

from __future__ import annotations

from typing import Any

import torch

from .. import _matmul_autograd as autograd
from .. import _matmul_problem as products
from ._define import define


def _fake(left: Any, right: Any, bias: Any, role: str) -> Any:
    product = torch.nn.functional.linear if role == "linear" else torch.matmul
    return left.new_empty(product(left, right).shape)


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    autograd.remember(ctx, *inputs)


def _differentiate(ctx: Any, gradient: Any) -> Any:
    return autograd.differentiate(ctx, gradient, product)


product = define(
    "product",
    "(Tensor left, Tensor right, Tensor? bias, str role) -> Tensor",
    products.product,
    _fake,
)
product.register_autograd(_differentiate, setup_context=_remember)
