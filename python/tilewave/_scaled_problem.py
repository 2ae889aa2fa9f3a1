"""A scaled product's arguments as the C API's problem."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ._dispatch import Problem, dispatch
from ._layout import E2M1, FLOATS, NARROW, Layout, require_dtype
from ._narrow import WHOLE, Block, as_operand, as_scales, scale_sizes, stored_size
from ._native import MATMUL

_SCALES = ("scale_a", "scale_b", "tensor_scale_a", "tensor_scale_b")
ARGUMENTS = ("mat1", "mat2", "bias", *_SCALES, "scale_result")
_FIELDS = ("a", "b", "bias", *_SCALES, "output_scale")
# Those that torch._scaled_mm knows by a float32 scale's shape, as rows and terms.
_USUAL_BLOCKS = ((1, 0), (1, 128), (128, 128))


class Options(NamedTuple):
    out_dtype: str
    block_a: Block | None
    block_b: Block | None
    with_amax: bool = False
    is_gradient: bool = False


def _scaling(
    scale: Layout | None, block: Block | None, matrix: tuple[int, int], side: str
) -> dict[str, Any]:
    name, step = f"scale_{side}", 1 if side == "a" else -1
    scale = as_scales(scale, name)
    if scale is not None and scale.rank == 1:
        scale = scale.unsqueeze(1 if side == "a" else 0)
    if block is None and (scale is None or math.prod(scale.sizes) == 1):
        block = WHOLE
    if block is None and scale is not None:
        # PyTorch keeps narrower scales in a shuffled order, which no shape would give away.
        known = _USUAL_BLOCKS if scale.dtype == "float32" else ()
        fits = [b[::step] for b in known if scale_sizes(matrix, b[::step]) == scale.sizes]
        if not fits:
            raise ValueError(
                f"{name}: {scale.dtype} of shape {scale.sizes} needs block_{side}=(rows, columns), "
                f"to say how it covers a matrix of shape {matrix}"
            )
        return {name: scale, f"block_{side}": fits[0]}
    return {name: scale, f"block_{side}": block}


def _describe(*arguments: Any) -> Problem:
    *layouts, options = arguments
    fields = dict(zip(_FIELDS, layouts, strict=True))
    a, b = as_operand(fields["a"], "mat1"), as_operand(fields["b"], "mat2")
    if a.dtype not in NARROW and b.dtype not in NARROW:
        raise TypeError(f"mat2: dtype is {b.dtype}, but it or mat1 must be FP8 or packed E2M1")
    for name, matrix in (("mat1", a), ("mat2", b)):
        if matrix.rank < 2:
            raise ValueError(f"{name}: has {matrix.rank} axes, but needs at least 2")
    terms = a.sizes[-1] if a.dtype != E2M1 else b.sizes[-2] * (2 if b.dtype == E2M1 else 1)
    if (a.sizes[-1], b.sizes[-2]) != (stored_size(a.dtype, terms), stored_size(b.dtype, terms)):
        raise ValueError(f"mat2: shape {b.sizes} cannot multiply mat1 of shape {a.sizes}")
    require_dtype(fields["bias"], FLOATS, "bias")
    for name, layout in zip(ARGUMENTS[-3:], layouts[-3:], strict=True):
        require_dtype(layout, ("float32",), name)

    fields |= {"a": a, "b": b}
    fields |= _scaling(fields["scale_a"], options.block_a, (a.sizes[-2], terms), "a")
    fields |= _scaling(fields["scale_b"], options.block_b, (terms, b.sizes[-1]), "b")
    sizes = MATMUL.output_sizes(fields, max(a.rank, b.rank))
    outputs = {"output": Layout.dense(options.out_dtype, sizes)}
    if options.with_amax:
        outputs["amax"] = Layout.dense("float32", ())
    return Problem(
        fields | outputs,
        list(outputs.values()),
        data_names=(*_FIELDS, *outputs),
        recorded_as={"direction": "backward"} if options.is_gradient else {},
    )


def product(arrays: tuple[Any, ...], options: Options) -> list[Any]:
    """Takes the ARGUMENTS, and gives the output and perhaps its amax."""
    return dispatch(MATMUL, _describe, ARGUMENTS, arrays, options, optional=6)
