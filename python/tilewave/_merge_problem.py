"""The merger's forward and backward passes, as calls of the library."""

from __future__ import annotations

from typing import Any

from ._attention_problem import lse_sizes
from ._dispatch import Problem, dispatch
from ._layout import Layout, require_dtype, require_one_float_type
from ._native import BACKWARD, MERGE_ATTENTION

_BACKWARD_INPUTS = ("outs", "lses", "output_gradient", "lse_gradient")


def _describe_forward(outs: Layout, lses: Layout) -> Problem:
    require_one_float_type(outs=outs)
    require_dtype(lses, ("float32",), "lses")
    fields = {"outs": outs, "lses": lses}
    sizes = MERGE_ATTENTION.output_sizes(fields, outs.rank - 1)
    output, lse = Layout.dense(outs.dtype, sizes), Layout.dense("float32", lse_sizes(sizes))
    return Problem(fields | {"output": output, "lse": lse}, [output, lse])


def _describe_backward(*layouts: Any) -> Problem:
    fields = dict(zip(_BACKWARD_INPUTS, layouts, strict=True)) | {"direction": BACKWARD}
    outputs = {"outs_gradient": layouts[0].packed(), "lses_gradient": layouts[1].packed()}
    names = (*_BACKWARD_INPUTS, *outputs)
    return Problem(fields | outputs, list(outputs.values()), data_names=names)


def forward(outs: Any, lses: Any) -> list[Any]:
    return dispatch(MERGE_ATTENTION, _describe_forward, ("outs", "lses"), (outs, lses), optional=0)


def backward(outs: Any, lses: Any, of_output: Any, of_lse: Any) -> list[Any]:
    arrays = (outs, lses, of_output, of_lse)
    return dispatch(MERGE_ATTENTION, _describe_backward, _BACKWARD_INPUTS, arrays)
