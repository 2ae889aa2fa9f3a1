"""A sharded convolution under autograd.

In each direction a rank computes the results that it owns, from its shard and the halos that they
read. So nothing but the weight's gradient is ever summed across ranks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd.function import once_differentiable

from .. import _conv_problem as directions
from .._arrays import layout_of
from .._layout import Sizes
from .._state import resumed, snapshot
from ._grid import Box, part
from ._halos import Halos, Route, new_block
from ._ranks import Ranks
from ._windows import Axis


class Layer(NamedTuple):
    """As one rank sees it."""

    axes: Sequence[Axis]
    dilation: Sizes
    groups: int
    transposed: bool
    channels: int  # Of the output.
    order: Sizes  # Of the axes in memory.
    to_coarse: Route
    to_fine: Route

    def geometry(self, coarse: Box, fine: Box, transposed: bool) -> directions.Geometry:
        """Of the convolution between these two boxes alone."""
        overhangs = [a.overhang(c, f) for a, c, f in zip(self.axes, coarse, fine, strict=True)]
        return directions.Geometry(
            len(self.axes),
            tuple(axis.stride for axis in self.axes),
            tuple((before, max(after, 0)) for before, after in overhangs),
            self.dilation,
            self.groups,
            tuple(max(-after, 0) for _, after in overhangs) if transposed else None,
        )

    def route(self, forward: bool) -> Route:
        return self.to_fine if forward == self.transposed else self.to_coarse

    def convolve(self, source: Halos, weight: Any, bias: Any, result: Any, forward: bool) -> None:
        """The data gradient of either kind of layer is the other kind."""
        to_fine, box = forward == self.transposed, self.route(forward).results
        for (results, reads), block in source.pieces():
            sides = (reads, results) if to_fine else (results, reads)
            arrays = (block, weight, bias, part(result, box, results))
            recorded_as = "forward" if forward else "data_gradient"
            directions.forward_into(arrays, self.geometry(*sides, to_fine), recorded_as)

    def weight_gradient(self, fine: Halos, coarse: Any, weight: Any) -> Any:
        total = torch.zeros_like(weight, dtype=torch.float32)
        for (results, reads), block in fine.pieces():
            own, geometry = (
                part(coarse, self.to_coarse.results, results),
                self.geometry(results, reads, False),
            )
            total += directions.weight_gradient(own, block, layout_of(weight), False, geometry)[0]
        return total


class ShardedConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Any, weight: Any, bias: Any, layer: Layer, ranks: Ranks) -> Any:
        route = layer.route(forward=True)
        halos = Halos(input, route, layer.order).start(ranks)
        output = new_block(input, layer.channels, route.results, layer.order)
        layer.convolve(halos, weight, bias, output, forward=True)
        ctx.layer, ctx.ranks, ctx.channels = layer, ranks, input.shape[1]
        ctx.state = snapshot()
        blocks = () if layer.transposed else halos.blocks
        ctx.save_for_backward(weight, *((input, *blocks) if ctx.needs_input_grad[1] else ()))
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        layer: Layer = ctx.layer
        weight, *saved = ctx.saved_tensors
        of_input, of_weight, of_bias = ctx.needs_input_grad[:3]
        route = layer.route(forward=False)
        halos = Halos(gradient, route, layer.order)
        if of_input or (of_weight and layer.transposed):
            halos.start(ctx.ranks)
        found: list[Any] = [None] * 5
        with resumed(ctx.state):
            if of_input:
                found[0] = new_block(gradient, ctx.channels, route.results, layer.order)
                layer.convolve(halos, weight, None, found[0], forward=False)
            if of_weight and layer.transposed:
                found[1] = layer.weight_gradient(halos, saved[0], weight)
            elif of_weight:
                kept = Halos(saved[0], layer.to_coarse, layer.order, saved[1:])
                found[1] = layer.weight_gradient(kept, gradient, weight)
        if of_bias:  # In fp32, since the ranks' shares may cancel.
            found[2] = gradient.sum((0, *range(2, gradient.dim())), dtype=torch.float32)
        for i in (1, 2):
            if found[i] is not None:
                found[i] = ctx.ranks.sum(found[i]).to(weight.dtype)
        return tuple(found)
