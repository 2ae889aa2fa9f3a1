"""Pruning, unpacking and the sparse product, as calls of the library."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._dispatch import Problem, dispatch
from ._layout import FLOATS, Layout, require_dtype, require_one_float_type
from ._native import SPARSE_LINEAR, SPARSIFY

# In the order of the C API.
ALGORITHMS = (
    *("largest_values_greedy", "largest_abs_values_greedy", "causal1122"),
    *("largest_notranspose", "largest_abs_notranspose"),
)
GIVEN_MASK, _UNPACK = 5, 6
_WORD_TERMS = 32


def pruned_layouts(
    dtype: str, shape: Sequence[int], algorithm: int, forms: str
) -> dict[str, Layout]:
    """`forms` has a letter for each one that is wanted: packed, transposed, or dense."""
    tiles = [(size + 3) // 4 for size in shape]
    found = {} if algorithm >= GIVEN_MASK else {"mask": Layout.dense("int32", tiles)}
    for letter, suffix, side in (("p", "", 0), ("t", "_t", 1)):
        if letter in forms:
            words = (shape[1 - side] + _WORD_TERMS - 1) // _WORD_TERMS
            found["values" + suffix] = Layout.dense(dtype, (shape[side], words * _WORD_TERMS // 2))
            found["positions" + suffix] = Layout.dense("int32", (words, 4 * tiles[side]))
    return found | {"dense": Layout.dense(dtype, shape)} if "d" in forms else found


def _describe_prune(x: Layout, mask: Layout | None, algorithm: int, forms: str) -> Problem:
    require_dtype(x, FLOATS, "x")
    outputs = pruned_layouts(x.dtype, x.sizes, algorithm, forms)
    fields = {"input": x, "mask": mask, **outputs, "algorithm": algorithm}
    return Problem(fields, list(outputs.values()), data_names=("input", "mask", *outputs))


def prune(x: Any, mask: Any, algorithm: int, forms: str) -> list[Any]:
    return dispatch(SPARSIFY, _describe_prune, ("x", "pattern"), (x, mask), algorithm, forms)


def _describe_unpack(values: Layout, positions: Layout, columns: int) -> Problem:
    dense = Layout.dense(values.dtype, (values.sizes[0], columns))
    fields = {"values": values, "positions": positions, "dense": dense}
    return Problem({**fields, "algorithm": _UNPACK}, [dense], data_names=tuple(fields))


def unpack(values: Any, positions: Any, columns: int) -> Any:
    names, arrays = ("values", "positions"), (values, positions)
    return dispatch(SPARSIFY, _describe_unpack, names, arrays, columns, optional=0)[0]


_LINEAR = ("input", "values", "positions", "bias")


def output_layout(dtype: str, sizes: Sequence[int], by_columns: bool) -> Layout:
    return Layout.dense(dtype, sizes, (1, 0) if by_columns else None)


def _describe_linear(*arguments: Any) -> Problem:
    input, values, _, bias, by_columns = arguments
    require_one_float_type(input=input, weight=values, bias=bias)
    output = output_layout(input.dtype, (input.sizes[0], values.sizes[0]), by_columns)
    return Problem(dict(zip(_LINEAR, arguments, strict=False)) | {"output": output}, [output])


def linear(input: Any, values: Any, positions: Any, bias: Any, by_columns: bool) -> Any:
    arrays = input, values, positions, bias
    return dispatch(SPARSE_LINEAR, _describe_linear, _LINEAR, arrays, by_columns)[0]
