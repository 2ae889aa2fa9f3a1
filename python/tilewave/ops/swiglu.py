"""The operators of SwiGLU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .. import _swiglu_autograd as autograd
from .. import _swiglu_problem as passes
from .._arrays import needs_gradient
from ._define import define


def _fake_forward(x: Any, w1: Any, *more: Any) -> Any:
    *_, w3, _, keeps = more
    return [x.new_empty(x.shape[0], w.shape[0]) for w in ((w3, w1, w1) if keeps else (w3,))]


def _fake_backward(arrays: Any, wanted: Any) -> Any:
    x, w1, _, w3, *_ = arrays
    sizes = passes.gradient_sizes(x.shape, w1.shape, w3.shape, wanted)
    return [x.new_empty(size) for size in sizes.values()]


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.set_materialize_grads(False)
    autograd.remember(ctx, inputs[:-1], output[1:])


def _differentiate(ctx: Any, gradients: Any) -> Any:
    return *autograd.differentiate(
        ctx, gradients[0], lambda *both: backward(*map(list, both))
    ), None


forward = define(
    "swiglu",
    "(Tensor x, Tensor w1, Tensor? b1, Tensor w2, Tensor? b2, Tensor w3, Tensor? b3, bool keeps)"
    " -> Tensor[]",
    lambda *arguments: passes.forward(arguments[:-1], arguments[-1]),
    _fake_forward,
)
backward = define(
    "swiglu_backward",
    "(Tensor[] arrays, bool[] wanted) -> Tensor[]",
    passes.backward,
    _fake_backward,
)
forward.register_autograd(_differentiate, setup_context=_remember)


def run(arrays: Sequence[Any]) -> Any:
    return forward(*arrays, needs_gradient(torch, arrays))[0]
