"""The indexing operators."""

from __future__ import annotations

from typing import Any

import torch

from .. import _index_autograd as autograd
from .. import _index_problem as passes
from ._define import define

_ADD = "(Tensor input, Tensor index, Tensor{} source, Tensor? scaling, float alpha) -> Tensor"


def _index_added(input: Any, *more: Any) -> Any:
    """An operator that changes its argument cannot have a backward pass."""
    output = input.clone()
    passes.add(output, *more)
    return output


def _fake_add_backward(gradient: Any, index: Any, source: Any, scaling: Any, _: float) -> Any:
    of_source = gradient.new_empty(index.shape[0], *gradient.shape[1:])
    return [of_source] if source is None else [of_source, scaling.new_empty(scaling.shape)]


def _fake_select(sources: Any, indices: Any) -> Any:
    return sources[0].new_empty(sum(passes.picked_sizes([x.shape for x in sources], indices)))


def _differentiate_select(ctx: Any, gradient: Any) -> Any:
    found = autograd.differentiate_select(ctx, gradient, select_backward)
    return found, [None] * len(found)


index_added = define(
    "index_added", _ADD.format(""), _index_added, lambda x, *_: torch.empty_like(x)
)
add_backward = define(
    "index_add_backward", _ADD.format("?") + "[]", passes.add_backward, _fake_add_backward
)
index_added.register_autograd(
    lambda ctx, gradient: autograd.differentiate_add(ctx, gradient, add_backward),
    setup_context=lambda ctx, inputs, output: autograd.remember_add(ctx, *inputs[1:]),
)

select_cat = define(
    "index_select_cat",
    "(Tensor[] sources, Tensor[] indices) -> Tensor",
    passes.select_cat,
    _fake_select,
)
select_backward = define(
    "index_select_backward",
    "(Tensor gradient, Tensor index, SymInt rows) -> Tensor",
    passes.select_backward,
    lambda gradient, _, rows: gradient.new_empty(rows, *gradient.shape[1:]),
)
select_cat.register_autograd(
    _differentiate_select,
    setup_context=lambda ctx, inputs, output: autograd.remember_select(ctx, *inputs),
)
