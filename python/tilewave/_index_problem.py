"""The indexing operators' passes, as calls of the library."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ._arrays import kind_of
from ._dispatch import Problem, dispatch
from ._layout import FLOATS, INTEGERS, Layout, require_dtype, require_one_float_type
from ._native import BACKWARD, INDEX_SELECT, SCALED_INDEX_ADD

_ADD = ("input", "index", "source", "scaling")
_ADD_BACKWARD = ("output_gradient", "index", "source", "scaling")


def _picked(table: Layout, index: Layout) -> Layout:
    return Layout.dense(table.dtype, (*index.sizes[:1], *table.sizes[1:]))


def _describe_add(*arguments: Any) -> Problem:
    input, index, source, scaling, _ = arguments
    require_one_float_type(input=input, source=source)
    require_dtype(index, INTEGERS, "index")
    require_dtype(scaling, FLOATS, "scaling")
    return Problem(dict(zip((*_ADD, "alpha"), arguments, strict=True)), [])


def add(input: Any, index: Any, source: Any, scaling: Any, alpha: float) -> None:
    kind_of(input, "input").will_write(input, "input")
    dispatch(SCALED_INDEX_ADD, _describe_add, _ADD, (input, index, source, scaling), alpha)


def _describe_add_backward(*arguments: Any) -> Problem:
    gradient, index, source, scaling, _ = arguments
    outputs = {"source_gradient": _picked(gradient, index)}
    if source is not None:
        outputs["scaling_gradient"] = Layout.dense(scaling.dtype, scaling.sizes)
    fields = dict(zip((*_ADD_BACKWARD, "alpha"), arguments, strict=True)) | outputs
    names = (*_ADD_BACKWARD, *outputs)
    return Problem(fields | {"direction": BACKWARD}, list(outputs.values()), data_names=names)


def add_backward(gradient: Any, index: Any, source: Any, scaling: Any, alpha: float) -> list[Any]:
    """The source's gradient and, if the source is given, the scaling's."""
    arrays = gradient, index, source, scaling
    return dispatch(
        SCALED_INDEX_ADD, _describe_add_backward, _ADD_BACKWARD, arrays, alpha, optional=2
    )


def _describe_select(source: Layout, index: Layout, _: Layout) -> Problem:
    require_dtype(source, FLOATS, "sources")
    require_dtype(index, INTEGERS, "indices")
    return Problem({"source": source, "index": index, "output": _picked(source, index)}, [])


def picked_sizes(shapes: Sequence[Sequence[int]], indices: Sequence[Any]) -> list[int]:
    each = zip(shapes, indices, strict=True)
    return [index.shape[0] * math.prod(shape[1:]) for shape, index in each]


def select_cat(sources: Sequence[Any], indices: Sequence[Any]) -> Any:
    kind = kind_of(sources[0], "sources")
    require_one_float_type(
        **{f"sources[{i}]": kind.layout(x, "sources") for i, x in enumerate(sources)}
    )
    sizes = picked_sizes([source.shape for source in sources], indices)
    flat = Layout.dense(kind.layout(sources[0], "sources").dtype, [sum(sizes)])
    output, start = kind.allocator(flat, sources[0])(sources[0]), 0
    for source, index, size in zip(sources, indices, sizes, strict=True):
        arrays = source, index, output[start : start + size]
        dispatch(
            INDEX_SELECT, _describe_select, ("sources", "indices", "output"), arrays, optional=0
        )
        start += size
    return output


def _describe_select_backward(gradient: Layout, index: Layout, rows: int) -> Problem:
    result = Layout.dense(gradient.dtype, (rows, *gradient.sizes[1:]))
    fields = {"output_gradient": gradient, "index": index, "source_gradient": result}
    return Problem({**fields, "direction": BACKWARD}, [result], data_names=tuple(fields))


def select_backward(gradient: Any, index: Any, rows: int) -> Any:
    names, arrays = ("gradient", "indices"), (gradient, index)
    return dispatch(INDEX_SELECT, _describe_select_backward, names, arrays, rows, optional=0)[0]
