"""The operators beneath a 2:4 tensor. Autograd works above them, on the tensor."""

from __future__ import annotations

from typing import Any

from .. import _sparse_problem as calls
from .._narrow import name_of
from ._define import define, empty


def _fake_prune(x: Any, _: Any, algorithm: int, forms: str) -> Any:
    layouts = calls.pruned_layouts(name_of(x.dtype), x.shape, algorithm, forms)
    return [empty(layout, x) for layout in layouts.values()]


def _fake_linear(x: Any, values: Any, _: Any, __: Any, by_columns: bool) -> Any:
    return empty(
        calls.output_layout(name_of(x.dtype), (x.shape[0], values.shape[0]), by_columns), x
    )


prune = define(
    "sparsify24",
    "(Tensor x, Tensor? mask, int algorithm, str forms) -> Tensor[]",
    calls.prune,
    _fake_prune,
)
unpack = define(
    "unpack24",
    "(Tensor values, Tensor positions, SymInt columns) -> Tensor",
    calls.unpack,
    lambda values, _, columns: values.new_empty(values.shape[0], columns),
)
linear = define(
    "sparse_linear",
    "(Tensor x, Tensor values, Tensor positions, Tensor? bias, bool by_columns) -> Tensor",
    calls.linear,
    _fake_linear,
)
