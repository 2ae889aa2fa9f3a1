"""Convolution, with the signatures of torch.nn.functional."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ._arrays import Array
from ._dispatch import Problem, dispatch
from ._layout import Layout, Sizes, require_one_float_type
from ._native import CONV

PerAxis = int | Sequence[int]
Padding = str | int | Sequence[int | Sequence[int]]


def _integers(value: Any, name: str) -> Any:
    """An int or nested tuples of ints, which can be part of a cache key."""
    if type(value) is int:
        return value
    if isinstance(value, list | tuple):
        return tuple([item if type(item) is int else _integers(item, name) for item in value])
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: {value!r} is not an integer or a sequence of them") from None


def _per_axis(value: Any, axes: int, name: str) -> tuple[Any, ...]:
    values = value if isinstance(value, tuple) else (value,)
    if len(values) not in (1, axes):
        raise ValueError(f"{name}: {len(values)} values for {axes} spatial axes")
    return values * (axes // len(values))


def _flat(values: tuple[Any, ...], name: str) -> Sizes:
    if not all(isinstance(value, int) for value in values):
        raise TypeError(f"{name}: {values} is nested too deeply")
    return values


def _pads(padding: Any, taps: Sizes, stride: Sizes, dilation: Sizes) -> tuple[Sizes, Sizes]:
    """The padding before and after each axis."""
    if padding == "same":
        if any(step != 1 for step in stride):
            raise ValueError(f"padding: 'same' needs a stride of 1, not {stride}")
        totals = [gap * max(count - 1, 0) for gap, count in zip(dilation, taps, strict=True)]
        return tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
    if isinstance(padding, str) and padding != "valid":
        raise ValueError(f"padding: {padding!r} is neither 'same' nor 'valid'")
    values = _per_axis(0 if padding == "valid" else padding, len(taps), "padding")
    if any(isinstance(value, tuple) and len(value) != 2 for value in values):
        raise ValueError(f"padding: each of {values} must be a number or (before, after)")
    before, after = zip(*(_per_axis(value, 2, "padding") for value in values), strict=True)
    return _flat(before, "padding"), _flat(after, "padding")


def _channels_last_order(rank: int) -> Sizes:
    return (0, *range(2, rank), 1)


def _suggests_channels_last(layout: Layout) -> bool:
    """PyTorch's reading of strides. Where axes of size 1 leave it open, channels come first."""
    least = 0
    for axis in reversed(_channels_last_order(layout.rank)):
        size, stride = layout.sizes[axis], abs(layout.strides[axis])
        if size == 0 or stride < max(least, 1) or (axis == 0 and least == abs(layout.strides[1])):
            return False
        least = stride * size
    return True


def _describe(
    input: Layout,
    weight: Layout,
    bias: Layout | None,
    axes: int,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
) -> Problem:
    require_one_float_type(input=input, weight=weight, bias=bias)
    rank = axes + 2
    if input.rank not in (rank - 1, rank):
        raise ValueError(
            f"input: has {input.rank} axes, but conv{axes}d needs {rank - 1} or {rank}"
        )
    if weight.rank != rank:
        raise ValueError(f"weight: has {weight.rank} axes, but conv{axes}d needs {rank}")
    if not isinstance(groups, int):
        raise TypeError(f"groups: {groups} is not an integer")
    batched = input.rank == rank
    if not batched:
        input = Layout(
            input.dtype, (1, *input.sizes), (input.sizes[0] * input.strides[0], *input.strides)
        )

    stride = _flat(_per_axis(stride, axes, "stride"), "stride")
    dilation = _flat(_per_axis(dilation, axes, "dilation"), "dilation")
    before, after = _pads(padding, weight.sizes[2:], stride, dilation)
    fields: dict[str, Any] = {"input": input, "weight": weight, "bias": bias, "groups": groups}
    fields |= {"stride": stride, "dilation": dilation, "pad_before": before, "pad_after": after}

    # In one dimension, PyTorch goes by the weight alone.
    channels_last = _suggests_channels_last(weight) or (axes > 1 and _suggests_channels_last(input))
    order = _channels_last_order(rank) if channels_last else None
    output = Layout.dense(input.dtype, CONV.output_sizes(fields, rank), order)
    return Problem(CONV, fields | {"output": output}, [output if batched else output.without(0)])


def _conv(
    axes: int,
    arrays: tuple[Array, Array, Array | None],
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
) -> Array:
    output: Array = dispatch(
        _describe,
        ("input", "weight", "bias"),
        arrays,
        axes,
        _integers(stride, "stride"),
        padding if isinstance(padding, str) else _integers(padding, "padding"),
        _integers(dilation, "dilation"),
        _integers(groups, "groups"),
    )[0]
    return output


def conv1d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """As torch.nn.functional.conv1d. An axis's padding may also be (before, after)."""
    return _conv(1, (input, weight, bias), stride, padding, dilation, groups)


def conv2d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """As torch.nn.functional.conv2d. An axis's padding may also be (before, after)."""
    return _conv(2, (input, weight, bias), stride, padding, dilation, groups)


def conv3d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """As torch.nn.functional.conv3d. An axis's padding may also be (before, after)."""
    return _conv(3, (input, weight, bias), stride, padding, dilation, groups)
