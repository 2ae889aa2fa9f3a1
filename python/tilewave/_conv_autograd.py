"""Convolution under PyTorch's autograd.

The three directions are the derivatives of one sum, Σ gradient · weight · input. So each one's own
gradients are the other two, and backward passes can be differentiated in turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from . import _conv_problem as directions
from ._arrays import kind_of, needs_gradient
from ._layout import Layout
from ._state import Snapshot, resumed, snapshot


class _Layer(NamedTuple):
    """What a forward pass leaves to its backward passes."""

    geometry: directions.Geometry
    input: Layout
    weight: Layout
    state: Snapshot


def _save_factors(ctx: Any, layer: _Layer, first: Any, second: Any, *more: Any) -> None:
    """Each factor is needed only for the other's gradient."""
    ctx.layer = layer
    ctx.set_materialize_grads(False)
    needs = ctx.needs_input_grad
    ctx.save_for_backward(first if needs[1] else None, second if needs[0] else None, *more)


def _gradients(
    gradient: Any, input: Any, weight: Any, layer: _Layer, wanted: Sequence[bool]
) -> Sequence[Any]:
    """Of the input, the weight and the bias."""
    if not torch.is_grad_enabled():  # Nothing will differentiate them, so they need no nodes.
        with resumed(layer.state):
            layouts = layer.input, layer.weight
            return directions.gradients(gradient, input, weight, layouts, wanted, layer.geometry)
    of_input, of_weight, of_bias = wanted
    found: list[Any] = [None] * 3
    if of_input:
        found[0] = _DataGradient.apply(gradient, weight, layer)
    if of_weight or of_bias:
        weights, found[2] = _WeightGradient.apply(gradient, input, layer, of_bias)
        found[1] = weights if of_weight else None
    return found


class _Forward(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input: Any, weight: Any, bias: Any, residual: Any, layer: _Layer, relu: bool
    ) -> Any:
        with resumed(layer.state):
            output = directions.forward(
                (input, weight, bias, residual), layer.geometry, "relu" if relu else None
            )
        _save_factors(ctx, layer, input, weight, output if relu else None)
        ctx.residual_shape = None if residual is None else residual.shape
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        found: list[Any] = [None] * 6
        if gradient is None:
            return tuple(found)
        input, weight, rectified = ctx.saved_tensors
        of_input, of_weight, of_bias, of_residual = ctx.needs_input_grad[:4]
        if rectified is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, rectified, 0)
        wanted = of_input, of_weight, of_bias
        found[:3] = _gradients(gradient, input, weight, ctx.layer, wanted)
        if of_residual:
            found[3] = gradient.sum_to_size(ctx.residual_shape)
        return tuple(found)


class _DataGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: Any, weight: Any, layer: _Layer) -> Any:
        _save_factors(ctx, layer, gradient, weight)
        with resumed(layer.state):
            return directions.data_gradient(gradient, weight, layer.input, layer.geometry)

    @staticmethod
    def backward(ctx: Any, input: Any) -> tuple[Any, ...]:
        gradient, weight = ctx.saved_tensors
        found: list[Any] = [None] * 3
        if input is not None and weight is not None:
            found[0] = _Forward.apply(input, weight, None, None, ctx.layer, False)
        if input is not None and gradient is not None:
            found[1] = _WeightGradient.apply(gradient, input, ctx.layer, False)[0]
        return tuple(found)


class _WeightGradient(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, gradient: Any, input: Any, layer: _Layer, with_bias: bool
    ) -> tuple[Any, Any]:
        ctx.layer, ctx.shape = layer, gradient.shape
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(gradient, input)
        with resumed(layer.state):
            results = directions.weight_gradient(
                gradient, input, layer.weight, with_bias, layer.geometry
            )
        return results[0], results[1] if with_bias else None

    @staticmethod
    def backward(ctx: Any, weight: Any, bias: Any) -> tuple[Any, ...]:
        gradient, input = ctx.saved_tensors
        found: list[Any] = [None] * 4
        if weight is not None and ctx.needs_input_grad[0]:
            found[0] = _Forward.apply(input, weight, bias, None, ctx.layer, False)
        elif bias is not None:
            found[0] = bias.reshape(-1, *[1] * ctx.layer.geometry.axes).expand(ctx.shape)
        if weight is not None and input.requires_grad:
            found[1] = _DataGradient.apply(gradient, weight, ctx.layer)
        return tuple(found)


def convolve(
    arrays: Sequence[Any], geometry: directions.Geometry, activation: str | None, traced: bool
) -> Any:
    # The derivatives of SiLU and GELU need their argument, which the fused kernel never stores.
    if activation in ("silu", "gelu") and needs_gradient(torch, arrays):
        return getattr(torch.nn.functional, activation)(convolve(arrays, geometry, None, traced))
    if traced:
        from . import ops

        return ops.conv.convolve(arrays, geometry, activation)
    input, weight = arrays[:2]
    kind = kind_of(input, "input")
    with torch.no_grad():
        layouts = [
            kind.layout(kind.accept(a, n), n) for a, n in ((input, "input"), (weight, "weight"))
        ]
    layer = _Layer(geometry, layouts[0], layouts[1], snapshot())
    return _Forward.apply(*arrays, layer, activation == "relu")
