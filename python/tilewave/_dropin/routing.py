"""Deciding, for each call of an overridden operator, which library runs it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from .._arrays import kind_of, needs_gradient
from .._layout import Layout
from .._native import MATMUL, Context, Plan
from .._state import current_context, resumed, snapshot, state
from . import tally, verdicts

_SERVED_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_CARRIED = "tilewave"


@dataclass(frozen=True)
class Route:
    name: str
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    # The others run beneath autograd, which has already recorded the call.
    records_gradients: bool = False


class _Thread(threading.local):
    is_aside = False


_thread = _Thread()

# While a comparison is on, each problem that Tilewave can serve, and how often it came.
watched: dict[tuple[Route, verdicts.Problem], int] | None = None


@contextmanager
def aside(is_aside: bool = True) -> Iterator[None]:
    """Leaves to PyTorch the overridden operators that its own kernel calls."""
    outer, _thread.is_aside = _thread.is_aside, is_aside
    try:
        yield
    finally:
        _thread.is_aside = outer


def carry(output: Any) -> Any:
    """Leaves this thread's state on the autograd node, whose backward pass may run on another."""
    has_state = state.settings or state.traces or _thread.is_aside
    if has_state and (node := getattr(output, "grad_fn", None)) is not None:
        node.metadata[_CARRIED] = snapshot(), _thread.is_aside
    return output


@cache
def _why_not_gpu(gpu: int) -> str:
    matrix = Layout.dense("float32", (1, 1))
    quiet = {"device": "auto", "solver": "auto", "self_check": "off", "deterministic": "on"}
    context = Context([*quiet.items(), ("log_problems", "")])
    try:
        Plan(MATMUL, context, {"a": matrix, "b": matrix, "output": matrix}, gpu)
    except (ValueError, RuntimeError) as error:
        if context.get("log_level") not in ("quiet", "error"):
            print(f"tilewave: leaving cuda:{gpu} to PyTorch: {error}", file=sys.stderr)
        return str(error)
    return ""


def why_not(tensors: Sequence[Any]) -> str:
    first = tensors[0]
    if first.dtype not in _SERVED_TYPES:
        return f"the type is {str(first.dtype).removeprefix('torch.')}"
    if not all(map(torch.Tensor.numel, tensors)):
        return "a tensor is empty"
    return "" if first.is_cpu else _why_not_gpu(first.get_device())


def _why_pytorch_won(route: Route, first: Any, args: Any, kwargs: Any) -> str:
    if watched is None and route.name not in verdicts.operators_lost():
        return ""
    with_gradients = route.records_gradients and needs_gradient(torch, args)
    problem = verdicts.Problem.of(route.name, args, kwargs, with_gradients)
    if watched is not None:
        watched[route, problem] = watched.get((route, problem), 0) + 1
    context = current_context(kind_of(first, "input").switches(first, route.name))
    # The bits of a deterministic program must not depend on what was once timed.
    if verdicts.is_lost(problem) and context.get("deterministic") != "on":
        return "it was faster in a comparison"
    return ""


def leave(route: Route, reason: str, args: Any, kwargs: Any) -> Any:
    with aside():
        output = carry(route.theirs(*args, **kwargs))
    tally[route.name, reason] += 1
    return output


def _run_ours(route: Route, args: Any, kwargs: Any) -> Any:
    if route.records_gradients or not torch.is_grad_enabled():
        return route.ours(*args, **kwargs)
    with torch.no_grad():
        return route.ours(*args, **kwargs)


def _serve(route: Route, args: Any, kwargs: Any) -> Any:
    if _thread.is_aside:
        return route.theirs(*args, **kwargs)
    tensors = [argument for argument in args if isinstance(argument, torch.Tensor)]
    reason = why_not(tensors) or _why_pytorch_won(route, tensors[0], args, kwargs)
    if not reason:
        try:
            output = _run_ours(route, args, kwargs)
        except (ValueError, TypeError, NotImplementedError) as refusal:
            reason = str(refusal)  # If the call is at fault, PyTorch raises its own error.
        else:
            tally[route.name, ""] += 1
            return output
    return leave(route, reason, args, kwargs)


def serve(route: Route, args: Any, kwargs: Any) -> Any:
    node = torch._C._current_autograd_node()
    carried = None if node is None else node.metadata.get(_CARRIED)
    if carried is None:
        return _serve(route, args, kwargs)
    saved, is_aside = carried
    # A checkpoint's forward pass runs again inside some node, and must take the same route again.
    is_aside = _thread.is_aside or (is_aside and route.name.endswith("backward"))
    with resumed(saved), aside(is_aside):
        return _serve(route, args, kwargs)
