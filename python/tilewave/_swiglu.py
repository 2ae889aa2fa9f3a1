"""SwiGLU, with the signature of xFormers."""

from __future__ import annotations

from typing import Any

from . import _swiglu_problem as passes
from ._arrays import Array, as_rows, kind_of
from ._modes import autocast, is_traced


def _laid_out_alike(w1: Any, w2: Any) -> tuple[Any, Any]:
    """A kernel steps through both weights with one pair of strides."""
    if hasattr(w1, "stride") and hasattr(w2, "stride") and w1.stride() != w2.stride():
        return w1.contiguous(), w2.contiguous()
    if hasattr(w1, "strides") and hasattr(w2, "strides") and w1.strides != w2.strides:
        return w1.copy(), w2.copy()
    return w1, w2


def swiglu(
    x: Array,
    w1: Array,
    b1: Array | None,
    w2: Array,
    b2: Array | None,
    w3: Array,
    b3: Array | None,
    *,
    op: Any = None,
) -> Array:
    """linear(silu(linear(x, w1, b1)) * linear(x, w2, b2), w3, b3), with autograd.

    The pre-activations are stored only for a backward pass. `op` is accepted, and not used.
    """
    given, w1, b1, w2, b2, w3, b3 = autocast(x, w1, b1, w2, b2, w3, b3)
    traced = is_traced(given, w1, b1, w2, b2, w3, b3)
    kind = None if traced else kind_of(given, "x")
    if given.ndim == 0:
        raise ValueError("x: is a scalar, but needs an axis")
    rows = as_rows(given)
    w1, w2 = _laid_out_alike(w1, w2)
    arrays = (rows, w1, b1, w2, b2, w3, b3)
    if kind is None:
        from . import ops

        output = ops.swiglu.run(arrays)
    elif kind.needs_gradient(arrays):
        from ._swiglu_autograd import Swiglu

        output = Swiglu.apply(*arrays)
    else:
        output = passes.forward(arrays, keeps=False)[0]
    result: Array = (
        output if given.ndim == 2 else output.reshape(*given.shape[:-1], output.shape[1])
    )
    return result
