"""Pruning under PyTorch's autograd."""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from .._sparse_problem import ALGORITHMS
from .._state import resumed, snapshot
from ._tensor import Sparse24Tensor, pruned, pruned_like

_GRADIENTS = ("24sparse", "24dense", "ste")
_BACKENDS = ("", "cutlass", "cusparselt")  # They name one packed form here.


class _Prune(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, how: Any, dense: bool, gradient: Any) -> Any:
        """`how` is an algorithm or a pattern. `gradient` is a mode, or the factors of the dropped
        and the kept."""
        output = pruned(x, how) if isinstance(how, str) else pruned_like(x, how, dense)
        ctx.pattern = output.pattern() if isinstance(how, str) else how
        ctx.gradient, ctx.state = gradient, snapshot()
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, arriving: Any) -> tuple[Any, ...]:
        if ctx.gradient in ("ste", (1, 1)):
            return arriving, None, None, None
        with resumed(ctx.state):
            found = pruned_like(arriving, ctx.pattern, dense=ctx.gradient != "24sparse")
        if not isinstance(ctx.gradient, str):
            dropped, kept = ctx.gradient
            found = (arriving - found) * dropped + found * kept
        return found, None, None, None


def _require_one_of(value: Any, choices: tuple[str, ...], name: str) -> None:
    if value not in choices:
        raise ValueError(
            f"{name}: is {value!r}, but must be one of {', '.join(map(repr, choices))}"
        )


def _require_matrix(x: Any) -> None:
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"x: is {type(x).__name__}, but must be a PyTorch tensor")
    if x.ndim != 2:
        raise ValueError(f"x: has {x.ndim} axes, but needs 2")


def _by_algorithm(x: Any, algo: str, backend: str, gradient: Any) -> Any:
    _require_matrix(x)
    _require_one_of(algo, ("", *ALGORITHMS), "algo")
    _require_one_of(backend, _BACKENDS, "backend")
    return (
        x
        if isinstance(x, Sparse24Tensor)
        else _Prune.apply(x, algo or ALGORITHMS[0], False, gradient)
    )


@torch.compiler.allow_in_graph
def sparsify24(x: Any, algo: str = "", gradient: str = "24sparse", backend: str = "cutlass") -> Any:
    """Keeps at most two in each row and column of each 4x4 tile, by default the largest by signed
    value. The gradient is masked and packed ("24sparse"), masked ("24dense"), or whole ("ste")."""
    _require_one_of(gradient, _GRADIENTS, "gradient")
    return _by_algorithm(x, algo, backend, gradient)


@torch.compiler.allow_in_graph
def sparsify24_ste(
    x: Any, algo: str = "", backend: str = "cutlass", bw_mul0: float = 1.0, bw_mul1: float = 1.0
) -> Any:
    """The gradient is dense, times `bw_mul0` where values were dropped and `bw_mul1` elsewhere."""
    return _by_algorithm(x, algo, backend, (bw_mul0, bw_mul1))


@torch.compiler.allow_in_graph
def sparsify24_like(
    x: Any,
    pattern: Any,
    gradient: str = "24sparse",
    backend: str = "",
    out_dense: bool | None = None,
) -> Any:
    """Keeps what `pattern` kept. With `out_dense` or the backend "dense", it is not packed."""
    _require_matrix(x)
    _require_one_of(gradient, _GRADIENTS, "gradient")
    _require_one_of(backend, (*_BACKENDS, "dense"), "backend")
    if not isinstance(pattern, Sparse24Tensor):
        raise TypeError(f"pattern: is {type(pattern).__name__}, but must come from sparsify24")
    if x.shape != pattern.shape:
        raise ValueError(
            f"x: shape is {tuple(x.shape)}, but the pattern's is {tuple(pattern.shape)}"
        )
    return _Prune.apply(x, pattern.pattern(), bool(out_dense) or backend == "dense", gradient)
