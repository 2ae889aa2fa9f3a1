"""Quantisation and its inverse, as calls of the library."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ._dispatch import Problem, dispatch
from ._layout import E2M1, E4M3, FLOATS, NARROW, Layout, require_dtype
from ._narrow import WHOLE, Block, as_operand, as_scales, scale_sizes, stored_size
from ._native import DEQUANTIZE, QUANTIZE


class Scheme(NamedTuple):
    """How a matrix is quantised. E4M3 scales come with a tensor scale."""

    dtype: str = E4M3
    block: Block = WHOLE
    scale_dtype: str = "float32"
    power_of_two: bool = False
    stochastic: bool = False
    hadamard: bool = False


class Wanted(NamedTuple):
    transposed: bool = False
    amax: bool = False


def results(scheme: Scheme, wanted: Wanted, scale_is_given: bool) -> list[str]:
    """The fields of the problem that are written."""
    scales = ["scale", "tensor_scale"] if scheme.scale_dtype == E4M3 else ["scale"]
    found = [] if scale_is_given else scales
    names = ["output", *found]
    if wanted.transposed:
        shares = scheme.block[0] == scheme.block[1] and not scheme.hadamard
        names += ["transposed", *([] if shares else [f"{name}_transposed" for name in found])]
    return [*names, "amax"] if wanted.amax else names


def result_layout(name: str, matrix: Sequence[int], scheme: Scheme) -> Layout:
    rows, columns = reversed(matrix) if name.endswith("transposed") else matrix
    if name in ("output", "transposed"):
        dtype = "uint8" if scheme.dtype == E2M1 else scheme.dtype
        return Layout.dense(dtype, (rows, stored_size(scheme.dtype, columns)))
    if name.startswith("scale"):
        return Layout.dense(scheme.scale_dtype, scale_sizes((rows, columns), scheme.block))
    return Layout.dense("float32", ())


def _describe_quantize(
    input: Layout, scale: Layout | None, _: Layout | None, scheme: Scheme, wanted: Wanted
) -> Problem:
    require_dtype(input, FLOATS, "input")
    names = results(scheme, wanted, scale is not None)
    outputs = {name: result_layout(name, input.sizes, scheme) for name in names}
    fields: dict[str, Any] = {"input": input, "scale": as_scales(scale, "scale"), **outputs}
    fields |= {name: as_operand(fields[name], name) for name in {"output", "transposed"} & {*names}}
    fields |= {"block": scheme.block, "scales_given": scale is not None}
    fields |= {name: getattr(scheme, name) for name in ("power_of_two", "stochastic", "hadamard")}
    # A scale that is found takes the place of the one that is not given.
    return Problem(fields, list(outputs.values()), data_names=("input", "scale", "seed", *names))


def quantize(matrix: Any, scale: Any, seed: Any, scheme: Scheme, wanted: Wanted) -> list[Any]:
    names, arrays = ("input", "scale", "seed"), (matrix, scale, seed)
    return dispatch(QUANTIZE, _describe_quantize, names, arrays, scheme, wanted, optional=2)


_CODES = ("input", "scale", "tensor_scale")


def _describe_dequantize(
    codes: Layout,
    scale: Layout | None,
    tensor_scale: Layout | None,
    block: Block,
    columns: int,
    dtype: str,
) -> Problem:
    output = Layout.dense(dtype, (codes.sizes[0], columns))
    fields = {"input": as_operand(codes, "data", NARROW), "output": output, "block": block}
    require_dtype(tensor_scale, ("float32",), "tensor_scale")
    fields |= {"scale": as_scales(scale, "scale"), "tensor_scale": tensor_scale}
    return Problem(fields, [output], data_names=(*_CODES, "output"))


def dequantize(
    codes: Any, scale: Any, tensor_scale: Any, block: Sequence[int], columns: int, dtype: str
) -> Any:
    arrays, options = (codes, scale, tensor_scale), (tuple(block), columns, dtype)
    return dispatch(DEQUANTIZE, _describe_dequantize, _CODES, arrays, *options, optional=2)[0]
