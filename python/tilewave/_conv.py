"""Convolution, with the signatures of torch.nn.functional.

An axis's padding may also be (before, after). `residual` broadcasts to the output, and `activation`
is "relu", "silu" or "gelu".
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ._arrays import Array, kind_of
from ._conv_problem import ACTIVATIONS, Geometry, forward
from ._modes import autocast, is_traced

PerAxis = int | Sequence[int]
Padding = str | int | Sequence[int | Sequence[int]]


def _integers(value: Any, name: str) -> Any:
    """An int or nested tuples of ints, which can be part of a cache key."""
    if type(value) is int:
        return value
    if isinstance(value, (list, tuple)):
        for item in value:
            if type(item) is not int:
                return tuple([_integers(each, name) for each in value])
        return tuple(value)
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: {value!r} is not an integer or a sequence of them") from None


def parse_geometry(
    axes: int, stride: Any, padding: Any, dilation: Any, groups: Any, extra: Any = None
) -> Geometry:
    return Geometry(
        axes,
        _integers(stride, "stride"),
        padding if isinstance(padding, str) else _integers(padding, "padding"),
        _integers(dilation, "dilation"),
        _integers(groups, "groups"),
        extra,
    )


def parse_transposed(
    axes: int, stride: Any, padding: Any, dilation: Any, groups: Any, extra: Any
) -> Geometry:
    padding, extra = _integers(padding, "padding"), _integers(extra, "output_padding")
    return parse_geometry(axes, stride, padding, dilation, groups, extra)


def _conv(
    arrays: tuple[Array, Array, Array | None, Array | None],
    geometry: Geometry,
    activation: str | None,
) -> Array:
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation: {activation!r} is not one of {ACTIVATIONS}")
    tensors, traced = autocast(*arrays), is_traced(*arrays)
    output: Array
    if traced or kind_of(arrays[0], "input").needs_gradient(tensors):
        from ._conv_autograd import convolve  # Only now, since it imports PyTorch.

        output = convolve(tensors, geometry, activation, traced)
    else:
        output = forward(tensors, geometry, activation)
    return output


def conv1d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    residual: Array | None = None,
    activation: str | None = None,
) -> Array:
    """As torch.nn.functional.conv1d, fused with activation(output + residual)."""
    geometry = parse_geometry(1, stride, padding, dilation, groups)
    return _conv((input, weight, bias, residual), geometry, activation)


def conv2d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    residual: Array | None = None,
    activation: str | None = None,
) -> Array:
    """As torch.nn.functional.conv2d, fused with activation(output + residual)."""
    geometry = parse_geometry(2, stride, padding, dilation, groups)
    return _conv((input, weight, bias, residual), geometry, activation)


def conv3d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    residual: Array | None = None,
    activation: str | None = None,
) -> Array:
    """As torch.nn.functional.conv3d, fused with activation(output + residual)."""
    geometry = parse_geometry(3, stride, padding, dilation, groups)
    return _conv((input, weight, bias, residual), geometry, activation)


def conv_transpose1d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    residual: Array | None = None,
    activation: str | None = None,
) -> Array:
    """As torch.nn.functional.conv_transpose1d, fused with activation(output + residual)."""
    geometry = parse_transposed(1, stride, padding, dilation, groups, output_padding)
    return _conv((input, weight, bias, residual), geometry, activation)


def conv_transpose2d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    residual: Array | None = None,
    activation: str | None = None,
) -> Array:
    """As torch.nn.functional.conv_transpose2d, fused with activation(output + residual)."""
    geometry = parse_transposed(2, stride, padding, dilation, groups, output_padding)
    return _conv((input, weight, bias, residual), geometry, activation)


def conv_transpose3d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    residual: Array | None = None,
    activation: str | None = None,
) -> Array:
    """As torch.nn.functional.conv_transpose3d, fused with activation(output + residual)."""
    geometry = parse_transposed(3, stride, padding, dilation, groups, output_padding)
    return _conv((input, weight, bias, residual), geometry, activation)
