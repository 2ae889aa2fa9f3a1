"""A convolution's arguments as the C API's problem, in each direction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ._dispatch import Problem, dispatch
from ._layout import Layout, Sizes, require_one_float_type
from ._native import CONV

ACTIVATIONS = (None, "relu", "silu", "gelu")
_DATA_GRADIENT, _WEIGHT_GRADIENT = 1, 2


class Geometry(NamedTuple):
    """The options as the caller gave them. They are checked when a plan is made."""

    axes: int
    stride: Any
    padding: Any
    dilation: Any
    groups: Any
    output_padding: Any = None  # Only a transposed convolution has it.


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


def axis_order(rank: int, channels_last: bool) -> Sizes:
    return (0, *range(2, rank), 1) if channels_last else tuple(range(rank))


def _suggests_channels_last(layout: Layout) -> bool:
    """PyTorch's reading of strides. Where axes of size 1 leave it open, channels come first."""
    least = 0
    for axis in reversed(axis_order(layout.rank, True)):
        size, stride = layout.sizes[axis], abs(layout.strides[axis])
        if size == 0 or stride < max(least, 1) or (axis == 0 and least == abs(layout.strides[1])):
            return False
        least = stride * size
    return True


def _batched(layout: Layout, rank: int) -> Layout:
    if layout.rank == rank:
        return layout
    batch_stride = layout.sizes[0] * layout.strides[0]
    return Layout(layout.dtype, (1, *layout.sizes), (batch_stride, *layout.strides))


def require_ranks(input: Layout, weight: Layout, geometry: Geometry) -> None:
    rank = geometry.axes + 2
    function = f"conv{'' if geometry.output_padding is None else '_transpose'}{geometry.axes}d"
    if input.rank not in (rank - 1, rank):
        raise ValueError(f"input: has {input.rank} axes, but {function} needs {rank - 1} or {rank}")
    if weight.rank != rank:
        raise ValueError(f"weight: has {weight.rank} axes, but {function} needs {rank}")


def per_axis(geometry: Geometry, taps: Sizes) -> tuple[Sizes, Sizes, Sizes, Sizes, Sizes | None]:
    """Each axis's stride, padding before and after, dilation and output padding."""
    stride = _flat(_per_axis(geometry.stride, geometry.axes, "stride"), "stride")
    dilation = _flat(_per_axis(geometry.dilation, geometry.axes, "dilation"), "dilation")
    before, after = _pads(geometry.padding, taps, stride, dilation)
    extra = geometry.output_padding
    if extra is not None:
        extra = _flat(_per_axis(extra, geometry.axes, "output_padding"), "output_padding")
        if any(not 0 <= n < max(s, d, 1) for n, s, d in zip(extra, stride, dilation, strict=True)):
            raise ValueError(
                f"output_padding: {extra} must be from 0 to under the stride or the dilation"
            )
    return stride, before, after, dilation, extra


def output_order(input: Layout, weight: Layout) -> Sizes:
    """In one dimension, PyTorch first makes the input contiguous, so the weight decides."""
    channels_last = _suggests_channels_last(weight) or (
        weight.rank > 3 and _suggests_channels_last(_batched(input, weight.rank))
    )
    return axis_order(weight.rank, channels_last)


def _fields(input: Layout, weight: Layout, geometry: Geometry) -> dict[str, Any]:
    require_ranks(input, weight, geometry)
    if not isinstance(geometry.groups, int):
        raise TypeError(f"groups: {geometry.groups} is not an integer")
    stride, before, after, dilation, extra = per_axis(geometry, weight.sizes[2:])
    fields: dict[str, Any] = {
        "input": _batched(input, weight.rank),
        "weight": weight,
        "groups": geometry.groups,
    }
    fields |= {"stride": stride, "dilation": dilation, "pad_before": before, "pad_after": after}
    if extra is not None:
        fields |= {"transposed": 1, "output_padding": extra}
    return fields


def output_sizes(input: Layout, weight: Layout, geometry: Geometry) -> Sizes:
    return CONV.output_sizes(_fields(input, weight, geometry), weight.rank)


def _describe_forward(
    input: Layout,
    weight: Layout,
    bias: Layout | None,
    residual: Layout | None,
    geometry: Geometry,
    activation: str | None,
    order: Sizes | None,
) -> Problem:
    require_one_float_type(input=input, weight=weight, bias=bias, residual=residual)
    fields = _fields(input, weight, geometry)
    fields |= {"bias": bias, "residual": residual, "activation": ACTIVATIONS.index(activation)}
    order = order or output_order(input, weight)
    output = Layout.dense(input.dtype, CONV.output_sizes(fields, weight.rank), order)
    return Problem(
        fields | {"output": output},
        [output if input.rank == weight.rank else output.without(0)],
        data_names=("input", "weight", "bias", "residual", "output"),
    )


def _describe_forward_into(
    input: Layout,
    weight: Layout,
    bias: Layout | None,
    output: Layout,
    geometry: Geometry,
    recorded_as: str,
) -> Problem:
    # The output padding may be past PyTorch's limit, which the library does not have.
    fields = _fields(input, weight, geometry._replace(output_padding=None))
    if geometry.output_padding is not None:
        fields |= {"transposed": 1, "output_padding": geometry.output_padding}
    fields |= {"bias": bias, "output": output}
    return Problem(fields, [], recorded_as={"direction": recorded_as})


def _describe_data_gradient(
    gradient: Layout, weight: Layout, input: Layout, geometry: Geometry
) -> Problem:
    result = input.packed()
    fields = _fields(result, weight, geometry)
    fields |= {"output": _batched(gradient, weight.rank), "direction": _DATA_GRADIENT}
    return Problem(fields, [result], data_names=("output_gradient", "weight", "input_gradient"))


def _describe_weight_gradient(
    gradient: Layout, input: Layout | None, weight: Layout, with_bias: bool, geometry: Geometry
) -> Problem:
    output = _batched(gradient, weight.rank)
    batch, filters, *pixels = output.sizes
    if input is None:  # A layer with no input channels has only its bias's gradient.
        input = Layout.dense(output.dtype, (batch, 0, *pixels))
        weight = Layout.dense(output.dtype, (filters, 0, *[1] * geometry.axes))
        geometry = Geometry(geometry.axes, 1, 0, 1, 1)
    results = [weight.packed(), Layout.dense(output.dtype, (filters,))][: 1 + with_bias]
    fields = _fields(input, results[0], geometry)
    fields |= {
        "output": output,
        "bias": results[1] if with_bias else None,
        "direction": _WEIGHT_GRADIENT,
    }
    names = ("output_gradient", "input", "weight_gradient", "bias_gradient")
    return Problem(fields, results, data_names=names[: 3 + with_bias])


def forward(
    arrays: Sequence[Any], geometry: Geometry, activation: str | None, order: Sizes | None = None
) -> Any:
    names, options = ("input", "weight", "bias", "residual"), (geometry, activation, order)
    return dispatch(CONV, _describe_forward, names, arrays, *options, optional=2)[0]


def forward_into(arrays: Sequence[Any], geometry: Geometry, recorded_as: str) -> None:
    """Writes the last array, which may be a part of a larger one."""
    names = ("input", "weight", "bias", "output")
    dispatch(CONV, _describe_forward_into, names, arrays, geometry, recorded_as, optional=2)


def data_gradient(gradient: Any, weight: Any, input: Layout, geometry: Geometry) -> Any:
    names, arrays = ("gradient", "weight"), (gradient, weight)
    return dispatch(CONV, _describe_data_gradient, names, arrays, input, geometry, optional=0)[0]


def weight_gradient(
    gradient: Any, input: Any, weight: Layout, with_bias: bool, geometry: Geometry
) -> list[Any]:
    """The weight's gradient, and then the bias's if asked. With no input, the first is empty."""
    names, arrays = ("gradient", "input"), (gradient, input)
    return dispatch(CONV, _describe_weight_gradient, names, arrays, weight, with_bias, geometry)


def gradients(
    gradient: Any,
    input: Any,
    weight: Any,
    layouts: Sequence[Layout],
    wanted: Sequence[bool],
    geometry: Geometry,
) -> tuple[Any, ...]:
    """Of the input, the weight and the bias, or None if not wanted. Two have `layouts`."""
    of_input, of_weight, of_bias = wanted
    found: list[Any] = [None] * 3
    if of_input:
        found[0] = data_gradient(gradient, weight, layouts[0], geometry)
    if of_weight or of_bias:
        factor = input if of_weight else None
        results = weight_gradient(gradient, factor, layouts[1], of_bias, geometry)
        found[1:] = results[0] if of_weight else None, results[1] if of_bias else None
    return tuple(found)
