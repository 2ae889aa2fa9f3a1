"""The cases of convolution, in both layouts."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch.nn import functional

import tilewave as tw
from case import Call, Calls, Case, Layer, random_tensors, shape_text, total_bytes


def _function(library: Any, layer: Layer) -> Any:
    name = f"conv{'_transpose' if layer.transposed else ''}{len(layer.stride)}d"
    options = {key: getattr(layer, key) for key in ("stride", "padding", "dilation", "groups")}
    return partial(getattr(library, name), **options)


def output_shape(layer: Layer) -> tuple[int, ...]:
    tensors = (torch.empty(shape, device="meta") for shape in (layer.input, layer.weight))
    return tuple(_function(functional, layer)(*tensors).shape)


def arriving_gradient(output: Any) -> Any:
    return torch.empty_like(output).copy_(random_tensors(output.dtype, output.shape, seed=1)[0])


def _ours_and_peer(layer: Layer, tensors: list[Any]) -> tuple[Call, Call]:
    if not layer.backward:
        return partial(_function(tw, layer), *tensors), partial(
            _function(functional, layer), *tensors
        )
    x, weight = (tensor.detach().requires_grad_() for tensor in tensors)
    leaves = x, weight, torch.zeros(layer.filters, dtype=x.dtype, requires_grad=True)
    output = _function(tw, layer)(*leaves)
    arriving = arriving_gradient(output)
    window = layer.stride, layer.padding, layer.dilation
    rest = [layer.filters], *window, layer.transposed, [0] * len(layer.stride), layer.groups
    return (
        partial(torch.autograd.grad, output, leaves, arriving, retain_graph=True),
        partial(torch.ops.aten.convolution_backward, arriving, *tensors, *rest, [True] * 3),
    )


def _name(layer: Layer) -> str:
    words = [f"{shape_text(layer.input)} to {layer.filters}", shape_text(layer.weight[2:])]
    for key, values in (("stride", layer.stride), ("dilation", layer.dilation)):
        if max(values) > 1:
            words.append(f"{key} {shape_text(values) if len(set(values)) > 1 else values[0]}")
    if layer.groups > 1:
        words.append("depthwise" if layer.groups == layer.input[1] else f"{layer.groups} groups")
    return ", ".join(words + [key for key in ("transposed", "backward") if getattr(layer, key)])


def layer_case(layer: Layer) -> Case:
    def make(dtype: Any) -> Calls:
        first = random_tensors(dtype, layer.input, layer.weight)
        last = [
            torch.empty(t.movedim(1, -1).shape, dtype=dtype).movedim(-1, 1).copy_(t) for t in first
        ]
        ours, peer = zip(_ours_and_peer(layer, first), _ours_and_peer(layer, last), strict=True)
        return Calls(
            {"channels first": ours[0], "channels last": ours[1]}, list(peer), total_bytes(*first)
        )

    return Case(_name(layer), make, layer)


def conv(
    shape: tuple[int, ...],
    filters: int,
    taps: int,
    *,
    stride: int = 1,
    dilation: int = 1,
    depthwise: bool = False,
    transposed: bool = False,
    backward: bool = False,
) -> Case:
    axes, groups = len(shape) - 2, filters if depthwise else 1
    padding = (taps - stride) // 2 if transposed else dilation * (taps // 2)
    channels = (shape[1], filters) if transposed else (filters, shape[1] // groups)
    strides, paddings, dilations = ((value,) * axes for value in (stride, padding, dilation))
    weight = *channels, *[taps] * axes
    return layer_case(
        Layer(shape, weight, strides, paddings, dilations, groups, transposed, backward)
    )
