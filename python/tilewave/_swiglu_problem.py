"""SwiGLU's two passes, as calls of the library. The input is a matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._dispatch import Problem, dispatch
from ._layout import Layout, require_one_float_type
from ._native import BACKWARD, SWIGLU

PARAMETERS = ("input", "w1", "b1", "w2", "b2", "w3", "b3")
_FORWARD = ("input", "w1", "w2", "w3", "b1", "b2", "b3")
_BACKWARD = ("input", "w1", "w2", "w3", "pre1", "pre2", "output_gradient")


def _problem(given: dict[str, Any], outputs: dict[str, Sequence[int]], **options: int) -> Problem:
    results = {name: Layout.dense(given["input"].dtype, sizes) for name, sizes in outputs.items()}
    fields = given | results
    return Problem(fields | options, list(results.values()), data_names=tuple(fields))


def _describe_forward(*arguments: Any) -> Problem:
    *layouts, keeps = arguments
    given = dict(zip(_FORWARD, layouts, strict=True))
    require_one_float_type(**given)
    for name in ("w1", "w2", "w3"):
        if given[name].rank != 2:
            raise ValueError(f"{name}: has {given[name].rank} axes, but needs 2")
    rows, hidden, outputs = (given[name].sizes[0] for name in ("input", "w1", "w3"))
    inner = ("hidden", "pre1", "pre2") if keeps else ("hidden",)
    return _problem(given, {"output": (rows, outputs), **dict.fromkeys(inner, (rows, hidden))})


def forward(arrays: Sequence[Any], keeps: bool) -> list[Any]:
    """Takes the PARAMETERS. Gives the output and, if it `keeps` them, the pre-activations."""
    x, w1, b1, w2, b2, w3, b3 = arrays
    given = (x, w1, w2, w3, b1, b2, b3)
    output, _, *pre = dispatch(SWIGLU, _describe_forward, _FORWARD, given, keeps, optional=3)
    return [output, *pre]


def gradient_sizes(x: Any, w1: Any, w3: Any, wanted: Sequence[bool]) -> dict[str, Any]:
    """From the shapes of those three."""
    sizes = (x, w1, w1[:1], w1, w1[:1], w3, w3[:1])
    each = zip(PARAMETERS, sizes, wanted, strict=True)
    return {f"{name}_gradient": size for name, size, is_wanted in each if is_wanted}


def _describe_backward(*arguments: Any) -> Problem:
    *layouts, wanted = arguments
    given = dict(zip(_BACKWARD, layouts, strict=True))
    inner = dict.fromkeys(("hidden", "pre1_gradient", "pre2_gradient"), given["pre1"].sizes)
    found = gradient_sizes(given["input"].sizes, given["w1"].sizes, given["w3"].sizes, wanted)
    return _problem(given, inner | found, direction=BACKWARD)


def backward(arrays: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
    """Takes the input, the weights, the pre-activations and the output's gradient."""
    return dispatch(SWIGLU, _describe_backward, _BACKWARD, arrays, tuple(wanted), optional=0)[3:]
