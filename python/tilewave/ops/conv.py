"""Convolution's operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .. import _conv_problem as directions
from .._arrays import layout_of
from .._conv_problem import Geometry
from .._layout import Layout
from ._define import define, empty, packed_like

_GEOMETRY = (
    "int[] stride, int[] pad_before, int[] pad_after, int[] dilation, int groups, "
    "int[]? output_padding"
)


def _geometry(stride: Any, before: Any, after: Any, dilation: Any, groups: int, extra: Any) -> Any:
    padding = tuple(zip(before, after, strict=True))
    extra = None if extra is None else tuple(extra)
    return Geometry(len(stride), tuple(stride), padding, tuple(dilation), groups, extra)


def _forward(input: Any, weight: Any, bias: Any, residual: Any, *options: Any) -> Any:
    activation, *geometry = options
    return directions.forward((input, weight, bias, residual), _geometry(*geometry), activation)


def _fake_forward(input: Any, weight: Any, bias: Any, residual: Any, *options: Any) -> Any:
    _, stride, before, after, dilation, groups, extra = options
    own, filters = layout_of(input), layout_of(weight)
    directions.require_ranks(own, filters, _geometry(*options[1:]))
    axes, pixels = len(stride), []
    for axis, size in enumerate(own.sizes[-axes:]):
        reach = dilation[axis] * (filters.sizes[2 + axis] - 1) + 1 - before[axis] - after[axis]
        if extra is None:
            pixels.append((size - reach) // stride[axis] + 1)
        else:
            pixels.append((size - 1) * stride[axis] + reach + extra[axis])
    channels = filters.sizes[0] if extra is None else filters.sizes[1] * groups
    batch = own.sizes[0] if own.rank == filters.rank else 1
    order = directions.output_order(own, filters)
    output = Layout.dense(own.dtype, (batch, channels, *pixels), order)
    return empty(output if own.rank == filters.rank else output.without(0), input)


def _backward(gradient: Any, input: Any, weight: Any, wanted: Sequence[bool], *rest: Any) -> Any:
    layouts = layout_of(input), layout_of(weight)
    found = directions.gradients(gradient, input, weight, layouts, wanted, _geometry(*rest))
    return [tensor for tensor in found if tensor is not None]


def _fake_backward(gradient: Any, input: Any, weight: Any, wanted: Sequence[bool], *_: Any) -> Any:
    filters = gradient.shape[1 - weight.ndim]
    found = packed_like(input), packed_like(weight), gradient.new_empty(filters)
    return [tensor for tensor, is_wanted in zip(found, wanted, strict=True) if is_wanted]


conv = define(
    "conv",
    f"(Tensor input, Tensor weight, Tensor? bias, Tensor? residual, str? activation, {_GEOMETRY})"
    " -> Tensor",
    _forward,
    _fake_forward,
)
conv_backward = define(
    "conv_backward",
    f"(Tensor gradient, Tensor input, Tensor weight, bool[3] wanted, {_GEOMETRY}) -> Tensor[]",
    _backward,
    _fake_backward,
)


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    input, weight, _, residual, activation, *ctx.geometry = inputs
    if activation not in (None, "relu"):
        raise NotImplementedError(f"activation: the operator cannot differentiate {activation}")
    ctx.residual_shape = None if residual is None else residual.shape
    ctx.save_for_backward(input, weight, output if activation else None)


def _differentiate(ctx: Any, gradient: Any) -> tuple[Any, ...]:
    input, weight, rectified = ctx.saved_tensors
    if rectified is not None:
        gradient = torch.ops.aten.threshold_backward(gradient, rectified, 0)
    *wanted, of_residual = ctx.needs_input_grad[:4]
    found = iter(conv_backward(gradient, input, weight, wanted, *ctx.geometry))
    return (
        *(next(found) if is_wanted else None for is_wanted in wanted),
        gradient.sum_to_size(ctx.residual_shape) if of_residual else None,
        *[None] * (len(ctx.needs_input_grad) - 4),
    )


conv.register_autograd(_differentiate, setup_context=_remember)


def convolve(arrays: Sequence[Any], geometry: Geometry, activation: str | None) -> Any:
    stride, before, after, dilation, extra = directions.per_axis(geometry, arrays[1].shape[2:])
    return conv(*arrays, activation, stride, before, after, dilation, geometry.groups, extra)
