"""A matrix product's arguments as the C API's problem."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ._dispatch import Problem, dispatch
from ._layout import Layout, require_one_float_type
from ._native import MATMUL


def _product(a: Layout, b: Layout, bias: Layout | None) -> Problem:
    """A vector is a matrix of one row on the left, and of one column on the right."""
    left = a.unsqueeze(0) if a.rank == 1 else a
    right = b.unsqueeze(1) if b.rank == 1 else b
    fields = {"a": left, "b": right, "bias": bias}
    output = Layout.dense(a.dtype, MATMUL.output_sizes(fields, max(left.rank, right.rank)))
    result = output.without(-2) if a.rank == 1 else output
    result = result.without(-1) if b.rank == 1 else result
    return Problem(fields | {"output": output}, [result])


def _describe_matmul(input: Layout, other: Layout, _: None) -> Problem:
    require_one_float_type(input=input, other=other)
    if input.rank == 0 or other.rank == 0:
        raise ValueError(f"{'other' if input.rank else 'input'}: is a scalar, but needs an axis")
    if input.sizes[-1] != other.sizes[max(other.rank - 2, 0)]:
        raise ValueError(f"other: shape {other.sizes} cannot multiply input of shape {input.sizes}")
    return _product(input, other, None)


def _describe_linear(input: Layout, weight: Layout, bias: Layout | None) -> Problem:
    require_one_float_type(input=input, weight=weight, bias=bias)
    if input.rank == 0:
        raise ValueError("input: is a scalar, but needs an axis")
    if weight.rank not in (1, 2):
        raise ValueError(f"weight: has {weight.rank} axes, but needs 1 or 2")
    if weight.sizes[-1] != input.sizes[-1]:
        raise ValueError(f"weight: shape {weight.sizes} does not fit input of shape {input.sizes}")
    while bias is not None and 1 < bias.rank <= input.rank and bias.sizes[0] == 1:
        bias = bias.without(0)
    return _product(input, weight.axes(1, 0) if weight.rank == 2 else weight, bias)


def _describe_gradient(input: Layout, other: Layout, _: None) -> Problem:
    return replace(_describe_matmul(input, other, None), recorded_as={"direction": "backward"})


_ROLES: dict[str, Callable[..., Problem]] = {
    "matmul": _describe_matmul,
    "linear": _describe_linear,
    "gradient": _describe_gradient,
}


def product(left: Any, right: Any, bias: Any, role: str) -> Any:
    names = ("input", "weight" if role == "linear" else "other", "bias")
    return dispatch(MATMUL, _ROLES[role], names, (left, right, bias))[0]
