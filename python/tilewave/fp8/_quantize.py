"""Floats to narrow floats and their scales, and back."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from typing import Any

from .. import _quantize_problem as casts
from .._arguments import parse_seed
from .._arrays import as_rows, as_scale, kind_of, seed_tensor
from .._layout import FLOATS, NARROW
from .._modes import is_traced
from .._narrow import SCALES, WHOLE, Block, name_of, parse_block, parse_dtype
from .._quantize_problem import Scheme, Wanted
from ._recipes import Recipe, Role, require_recipe


@dataclass(frozen=True, eq=False)
class Quantized:
    """Values that are data[i, j] * scale[i // block[0], j // block[1]] * tensor_scale.

    A side of 0 is a whole axis. The data's leading axes count as one, of rows.
    """

    data: Any  # FP8, or uint8 with two E2M1 values in each, the first in the low bits.
    scale: Any = None
    block: Block = WHOLE
    tensor_scale: Any = None
    columns: int | None = None  # Of the values. The last byte of E2M1 may be half used.
    dtype: str = "float32"  # That the values had.
    transposed: Quantized | None = None
    amax: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        packing = 1 if name_of(self.data.dtype).startswith("float8") else 2
        columns = self.data.shape[-1] * packing if self.columns is None else self.columns
        return (*self.data.shape[:-1], columns)

    def dequantize(self, dtype: Any = None) -> Any:
        return dequantize(self, dtype)


def _require_axis(array: Any, name: str) -> None:
    if not is_traced(array):
        kind_of(array, name)
    if array.ndim == 0:
        raise ValueError(f"{name}: is a scalar, but needs an axis")


def quantize_matrix(
    matrix: Any, scheme: Scheme, wanted: Wanted, scale: Any = None, seed: int | None = None
) -> Quantized:
    if scheme.hadamard and not wanted.transposed:
        scheme = scheme._replace(hadamard=False)
    if is_traced(matrix):
        from .. import ops

        drawn = seed_tensor(sys.modules["torch"], seed, matrix) if scheme.stochastic else None
        outputs = ops.scaled.quantize(matrix, scale, drawn, *scheme, *wanted)
    else:
        drawn = kind_of(matrix, "input").seed(seed, matrix) if scheme.stochastic else None
        outputs = casts.quantize(matrix, scale, drawn, scheme, wanted)
    found = dict(zip(casts.results(scheme, wanted, scale is not None), outputs, strict=True))
    scale, tensor_scale = found.get("scale", scale), found.get("tensor_scale")
    (rows, columns), dtype = matrix.shape, name_of(matrix.dtype)
    transposed = None
    if wanted.transposed:
        own = found.get("scale_transposed", scale.T if scale.ndim == 2 else scale)
        own_tensor_scale = found.get("tensor_scale_transposed", tensor_scale)
        transposed = Quantized(
            found["transposed"], own, scheme.block, own_tensor_scale, rows, dtype
        )
    codes, amax = found["output"], found.get("amax")
    return Quantized(codes, scale, scheme.block, tensor_scale, columns, dtype, transposed, amax)


def quantize(
    input: Any,
    dtype: Any = "e4m3",
    *,
    recipe: Recipe | None = None,
    block: tuple[int | None, int | None] | int | None = None,
    scale: Any = None,
    scale_dtype: Any = "float32",
    power_of_two: bool = False,
    stochastic: bool = False,
    seed: int | None = None,
    transpose: bool = False,
    hadamard: bool = False,
    amax: bool = False,
) -> Quantized:
    """Scales each block so that its largest magnitude is the type's, and casts it.

    Without `block` there is one scale; (1, None) gives each row one. A `scale` that is given is
    used and not found. A recipe, in place of the other choices, quantises as it does a layer's
    input. `transpose` and `amax` ask for those fields of the result, from the same pass. The cast
    saturates, keeps NaN, and rounds to nearest even unless it is `stochastic`. It has no gradient.
    """
    _require_axis(input, "input")
    recipe, dtype = (dtype, "e4m3") if isinstance(dtype, Recipe) else (recipe, dtype)
    scheme = Scheme(
        parse_dtype(dtype, NARROW, "dtype"),
        WHOLE if block is None else parse_block(block, "block"),
        parse_dtype(scale_dtype, SCALES, "scale_dtype"),
        *(bool(power_of_two), bool(stochastic), bool(hadamard)),
    )
    if hadamard and not transpose:
        raise ValueError("hadamard: acts on the transpose, so it needs transpose=True")
    if recipe is not None:
        require_recipe(recipe)
        if scheme != Scheme():
            raise ValueError("recipe: sets the types, blocks and rounding, so give none of those")
        scheme = recipe.scheme(Role.INPUT)
    matrix = as_rows(input.detach() if hasattr(input, "detach") else input)
    wanted = Wanted(bool(transpose), bool(amax))
    result = quantize_matrix(matrix, scheme, wanted, as_scale(scale, input), parse_seed(seed))
    return replace(result, data=result.data.reshape(*input.shape[:-1], result.data.shape[-1]))


def dequantize(quantized: Quantized, dtype: Any = None) -> Any:
    """The values, by default in the type that they had."""
    if not isinstance(quantized, Quantized):
        raise TypeError(f"quantized: is {type(quantized).__name__}, but must be an fp8.Quantized")
    _require_axis(quantized.data, "data")
    codes, shape = as_rows(quantized.data), quantized.shape
    scales = [as_scale(scale, codes) for scale in (quantized.scale, quantized.tensor_scale)]
    name = parse_dtype(quantized.dtype if dtype is None else dtype, FLOATS, "dtype")
    inverse: Any = casts.dequantize
    if is_traced(codes):
        from .. import ops

        inverse = ops.scaled.dequantize
    block = parse_block(quantized.block, "block")
    return inverse(codes, *scales, block, shape[-1], name).reshape(shape)
