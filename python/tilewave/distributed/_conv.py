"""Convolution on shards, with the arguments of torch.nn.functional and then `dim`."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from .. import _conv_problem as directions
from .._arrays import layout_of
from .._conv import Padding, PerAxis, parse_geometry, parse_transposed
from .._conv_problem import Geometry
from .._layout import Layout, Sizes, require_one_float_type
from .._modes import autocast
from ._conv_layer import Layer, ShardedConv
from ._grid import Axes, Grid
from ._halos import Route
from ._ranks import Ranks, describe_tensor, uncompiled
from ._windows import Axis


@lru_cache(maxsize=256)
def _layer(
    own: int,
    grid: Grid,
    shapes: tuple[Sizes, ...],
    weight: Layout,
    geometry: Geometry,
    order: Sizes,
) -> Layer:
    """Every rank has the same arguments but the first, so if one raises, all do."""
    boxes = grid.boxes(shapes)
    input = tuple(each.stop for each in boxes[-1])
    if 0 in input[2:]:
        raise ValueError(f"input: the shards together have shape {input}, with an empty axis")
    output = directions.output_sizes(Layout.dense(weight.dtype, input), weight, geometry)
    if 0 in output[2:]:
        raise ValueError(f"padding: leaves an output of shape {output}")
    stride, before, _, dilation, extra = directions.per_axis(geometry, weight.sizes[2:])
    transposed = extra is not None
    fine, coarse = (output, input) if transposed else (input, output)
    extents = [gap * (taps - 1) + 1 for gap, taps in zip(dilation, weight.sizes[2:], strict=True)]
    axes = list(map(Axis, stride, before, extents, fine[2:], coarse[2:]))

    owned_with = Axis.fine_owned_with if transposed else Axis.coarse_owned_with
    inputs = [box[2:] for box in boxes]
    outputs = [tuple(map(owned_with, axes, box)) for box in inputs]
    fine_boxes, coarse_boxes = (outputs, inputs) if transposed else (inputs, outputs)
    to_coarse = Route.of(own, fine_boxes, coarse_boxes, [axis.fine_read_by for axis in axes])
    to_fine = Route.of(own, coarse_boxes, fine_boxes, [axis.coarse_read_by for axis in axes])
    return Layer(axes, dilation, geometry.groups, transposed, output[1], order, to_coarse, to_fine)


def _require_a_layer(input: Any, weight: Any, bias: Any, geometry: Geometry) -> None:
    named = {"input": input, "weight": weight, "bias": bias}
    for name, tensor in named.items():
        if tensor is not None and tensor.device != input.device:
            raise ValueError(f"{name}: is on {tensor.device}, but input is on {input.device}")
    layouts = {name: None if each is None else layout_of(each) for name, each in named.items()}
    require_one_float_type(**layouts)
    directions.require_ranks(layout_of(input), layout_of(weight), geometry)
    if input.dim() != weight.dim():
        raise ValueError("input: a shard needs its batch axis")
    is_plain = geometry.output_padding is None
    channels = len(weight) if is_plain else weight.shape[1] * geometry.groups
    if bias is not None and bias.shape != (channels,):
        raise ValueError(f"bias: shape is {list(bias.shape)}, but there are {channels} channels")


@uncompiled
def _conv(arrays: tuple[Any, ...], given: tuple[Any, ...], dim: Axes, group: Any, grid: Any) -> Any:
    ranks, (input, weight, bias) = Ranks(group), autocast(*arrays)
    parse: Any = parse_geometry if len(given) == 5 else parse_transposed

    def describe() -> tuple[dict[str, object], Any]:
        geometry = parse(*given)
        layout = Grid.of(dim, grid, ranks.count, geometry.axes + 2, first_axis=2)
        if input is None or weight is None:
            raise TypeError(f"{'input' if input is None else 'weight'}: is None")
        tensors = {
            "input": describe_tensor(input, "input", layout.axes),
            "weight": describe_tensor(weight, "weight"),
            "bias": describe_tensor(bias, "bias"),
        }
        _require_a_layer(input, weight, bias, geometry)
        stride, before, after, dilation, extra = directions.per_axis(geometry, weight.shape[2:])
        common = {
            "function": f"conv{'' if extra is None else '_transpose'}{geometry.axes}d",
            **{"dim": layout.axes, "grid": layout.counts, **tensors, "groups": geometry.groups},
            **{"stride": stride, "padding": (before, after), "dilation": dilation},
            "output_padding": extra,
        }
        return common, (input.shape, directions.output_order(layout_of(input), layout_of(weight)))

    shapes, orders = zip(*ranks.agree(describe), strict=True)
    layer = _layer(
        ranks.own,
        Grid.of(dim, grid, ranks.count, input.dim()),
        tuple(map(tuple, shapes)),
        layout_of(weight),
        parse(*given),
        tuple(max(orders)),  # Channels last if any is, since a thin shard's strides do not show it.
    )
    return ShardedConv.apply(input, weight, bias, layer, ranks)


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    dim: Axes,
    group: Any = None,
    grid: Axes | None = None,
) -> Any:
    """This rank's shard of torch.nn.functional.conv2d on the ranks' shards together."""
    given = (2, stride, padding, dilation, groups)
    return _conv((input, weight, bias), given, dim, group, grid)


def conv3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    dim: Axes,
    group: Any = None,
    grid: Axes | None = None,
) -> Any:
    """This rank's shard of torch.nn.functional.conv3d on the ranks' shards together."""
    given = (3, stride, padding, dilation, groups)
    return _conv((input, weight, bias), given, dim, group, grid)


def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    dim: Axes,
    group: Any = None,
    grid: Axes | None = None,
) -> Any:
    """This rank's shard of torch.nn.functional.conv_transpose2d on the ranks' shards together."""
    given = (2, stride, padding, dilation, groups, output_padding)
    return _conv((input, weight, bias), given, dim, group, grid)


def conv_transpose3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    dim: Axes,
    group: Any = None,
    grid: Axes | None = None,
) -> Any:
    """This rank's shard of torch.nn.functional.conv_transpose3d on the ranks' shards together."""
    given = (3, stride, padding, dilation, groups, output_padding)
    return _conv((input, weight, bias), given, dim, group, grid)
