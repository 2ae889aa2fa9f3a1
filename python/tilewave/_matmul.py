"""Matrix products."""

from __future__ import annotations

from ._arrays import Array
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


def matmul(input: Array, other: Array) -> Array:
    """As torch.matmul: vectors, matrices, and batches of matrices that broadcast."""
    output: Array = dispatch(
        MATMUL, _describe_matmul, ("input", "other", "bias"), (input, other, None)
    )[0]
    return output


def linear(input: Array, weight: Array, bias: Array | None = None) -> Array:
    """As torch.nn.functional.linear: input @ weight.T + bias."""
    names = ("input", "weight", "bias")
    output: Array = dispatch(MATMUL, _describe_linear, names, (input, weight, bias))[0]
    return output
