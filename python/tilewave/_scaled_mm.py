"""Products of narrow floats and their scales."""

from __future__ import annotations

from typing import Any

from ._arrays import Array, as_scale
from ._layout import FLOATS, FP8
from ._modes import is_traced
from ._narrow import name_of, parse_block, parse_dtype
from ._scaled_problem import Options, product

_OUTPUTS = (*FLOATS, *FP8)


def multiply(arrays: tuple[Any, ...], options: Options) -> list[Any]:
    if is_traced(*arrays):
        from . import ops

        return list(ops.scaled.product(*arrays, *options))
    return product(arrays, options)


def scaled_mm(
    mat1: Array,
    mat2: Array,
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    bias: Array | None = None,
    scale_result: Array | float | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
    *,
    block_a: tuple[int | None, int | None] | int | None = None,
    block_b: tuple[int | None, int | None] | int | None = None,
    tensor_scale_a: Array | float | None = None,
    tensor_scale_b: Array | float | None = None,
    return_amax: bool = False,
) -> Any:
    """As torch._scaled_mm: (mat1 * scale_a) @ (mat2 * scale_b) + bias, in any size and layout.

    One operand may be a wider float, and uint8 is E2M1, packed along K. A block is the rows and
    columns of its own operand that share a scale, as in block_a=(1, 32) and block_b=(32, 1); None
    is a whole side. A tensor scale multiplies all of an operand's scales.

    The result has mat1's type by default, or bfloat16 for E2M1. If it is FP8, `scale_result`
    divides it. With `return_amax`, it comes with its largest magnitude before that. Sums are always
    in float32, whatever `use_fast_accum` says. There is no backward pass; see `fp8.Linear`.
    """
    if out_dtype is None:
        own = name_of(getattr(mat1, "dtype", None))
        out_dtype = own if own in _OUTPUTS else "bfloat16"
    options = Options(
        parse_dtype(out_dtype, _OUTPUTS, "out_dtype"),
        None if block_a is None else parse_block(block_a, "block_a"),
        None if block_b is None else parse_block(block_b, "block_b", along=0),
        bool(return_amax),
    )
    divisor = scale_result if options.out_dtype in FP8 else None
    scales = (scale_a, scale_b, tensor_scale_a, tensor_scale_b, divisor)
    outputs = multiply(
        (mat1, mat2, bias, *[s if s is None else as_scale(s, mat1) for s in scales]), options
    )
    return tuple(outputs) if return_amax else outputs[0]
