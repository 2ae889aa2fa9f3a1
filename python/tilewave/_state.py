"""Each thread's settings and traces, and the contexts that serve them."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

from ._native import Context
from ._os import openmp_library

Settings = tuple[tuple[str, str], ...]
Record = dict[str, Any]
Traces = tuple[list[Record], ...]
Snapshot = tuple[Settings, Traces]


class _ThreadState(threading.local):
    settings: Settings = ()
    traces: Traces = ()


state = _ThreadState()
_UNCHANGED = nullcontext()


@lru_cache(maxsize=64)
def _context(settings: Settings, switches: tuple[str, ...], torch_threads: int) -> Context:
    context = Context(settings)
    for name in switches:
        # No variable or option may cancel a program's request for determinism.
        if name == "deterministic" or context.get(name) == "auto":
            context.set(name, "on")
    if torch_threads:
        # A second pool would fight PyTorch's, whose threads spin between its operations.
        context.share_openmp(openmp_library(sys.modules["torch"]), torch_threads)
    return context


def current_context(switches: tuple[str, ...] = ()) -> Context:
    """`switches` are the settings that the arrays' own library has turned on."""
    get_threads = getattr(sys.modules.get("torch"), "get_num_threads", None)
    return _context(state.settings, switches, get_threads() if get_threads else 0)


def snapshot() -> Snapshot:
    return state.settings, state.traces


def resumed(saved: Snapshot) -> AbstractContextManager[None]:
    """For a backward pass, which may run on another thread: its forward pass's settings, and the
    traces that are open here or were open there."""
    settings, traces = saved
    return _UNCHANGED if settings == state.settings and not traces else _resumed(saved)


@contextmanager
def _resumed(saved: Snapshot) -> Iterator[None]:
    outer = snapshot()
    state.settings, traces = saved
    state.traces = tuple({id(calls): calls for calls in (*traces, *state.traces)}.values())
    try:
        yield
    finally:
        state.settings, state.traces = outer


@contextmanager
def untraced() -> Iterator[None]:
    """For a call that is none of the program's own work."""
    outer, state.traces = state.traces, ()
    try:
        yield
    finally:
        state.traces = outer


def _as_text(name: str, value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, set | frozenset):
        value = sorted(value)
    if isinstance(value, list | tuple):
        return ",".join(_as_text(name, item) for item in value)
    if value is None:
        raise TypeError(f"{name}: is None; leave the setting out to keep its value")
    return str(value)


@contextmanager
def options(**settings: object) -> Iterator[None]:
    """Overrides settings for this thread, as in `with options(threads=1, solver="gemm"):`."""
    outer = state.settings
    texts = {name: _as_text(name, value) for name, value in settings.items()}
    state.settings = tuple(sorted((dict(outer) | texts).items()))
    try:
        current_context()  # A bad setting fails here, and not at the first call.
        yield
    finally:
        state.settings = outer


@contextmanager
def trace() -> Iterator[list[Record]]:
    """Yields a list that gains a record for each operation that this thread runs, and for their
    backward passes."""
    outer = state.traces
    calls: list[Record] = []
    state.traces = (*outer, calls)
    try:
        yield calls
    finally:
        state.traces = outer
