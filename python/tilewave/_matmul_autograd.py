"""Matrix products under PyTorch's autograd. Their gradients are products too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ._matmul_problem import product
from ._state import resumed, snapshot


def remember(ctx: Any, left: Any, right: Any, bias: Any, role: str) -> None:
    """Each factor is needed only for the other's gradient."""
    ctx.role = role
    ctx.shapes = left.shape, right.shape, None if bias is None else bias.shape
    needs = ctx.needs_input_grad
    ctx.save_for_backward(left if needs[1] else None, right if needs[0] else None)


def _rows(tensor: Any) -> Any:
    return tensor.flatten(0, -2)


def differentiate(ctx: Any, gradient: Any, multiply: Callable[..., Any]) -> tuple[Any, ...]:
    left, right = ctx.saved_tensors
    left_shape, right_shape, bias_shape = ctx.shapes
    found: list[Any] = [None] * 4
    if ctx.needs_input_grad[2]:
        found[2] = gradient.sum_to_size(bias_shape) if gradient.ndim else gradient.view(bias_shape)

    # A vector becomes a matrix. A linear layer's weight is the right factor, transposed.
    is_transposed = ctx.role == "linear" or len(right_shape) == 1
    gradient = gradient.unsqueeze(-1) if len(right_shape) == 1 else gradient
    gradient = gradient.unsqueeze(-2) if len(left_shape) == 1 else gradient
    if right is not None:
        right = torch.atleast_2d(right)
        found[0] = multiply(gradient, right if is_transposed else right.mT, None, "gradient")
        found[0] = found[0].sum_to_size(left_shape)
    if left is not None:
        left = torch.atleast_2d(left)
        if len(right_shape) <= 2:  # One product then sums over the batch too.
            left, gradient = _rows(left), _rows(gradient)
        factors = (gradient.mT, left) if is_transposed else (left.mT, gradient)
        found[1] = multiply(*factors, None, "gradient").sum_to_size(right_shape)
    return tuple(found)


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Any, right: Any, bias: Any, role: str) -> Any:
        output = product(left, right, bias, role)
        ctx.state = snapshot()
        remember(ctx, left, right, bias, role)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        with resumed(ctx.state):
            return differentiate(ctx, gradient, Product.apply)
