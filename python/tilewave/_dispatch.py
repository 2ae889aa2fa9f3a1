"""The path that every call takes: find or make its plan, allocate the outputs, and run."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from ._arrays import ArrayKind, kind_of
from ._layout import Layout
from ._native import Context, Operation, Plan
from ._state import current_context, state

MAX_CACHED_PLANS = 1024


@dataclass(frozen=True)
class Problem:
    """What a function makes of its arguments' layouts."""

    operation: Operation
    fields: dict[str, Any]  # Of the operation's C struct.
    outputs: Sequence[Layout]  # As the caller gets them.
    # If the problem is one slice of the call: for each slice, each array's offset in bytes.
    slices: Sequence[Sequence[int]] | None = None


class _Call:
    def __init__(self, problem: Problem, context: Context, kind: ArrayKind, like: Any) -> None:
        self.gpu = kind.gpu(like)
        self.plan = Plan(problem.operation, context, problem.fields, self.gpu)
        self.allocators = [kind.allocator(layout, like) for layout in problem.outputs]
        self.slices = problem.slices
        words = Layout.dense("float32", (-(-self.plan.workspace // 4),))
        self.allocate_workspace = kind.allocator(words, like) if self.plan.workspace else None


def _require_one_device(kind: ArrayKind, arrays: Sequence[Any], names: Sequence[str]) -> None:
    for array, name in zip(arrays, names, strict=False):
        if kind.gpu(array) != kind.gpu(arrays[0]):
            raise ValueError(
                f"{name}: is on {array.device}, but {names[0]} is on {arrays[0].device}"
            )


_calls: dict[Hashable, _Call] = {}


def dispatch(
    describe: Callable[..., Problem],
    names: Sequence[str],
    arrays: Sequence[Any],
    *options: Hashable,
) -> list[Any]:
    """Runs `describe(*layouts, *options)` on the arrays. Only the last array may be None."""
    kind = kind_of(arrays[0], names[0])
    absent = [None] if arrays[-1] is None else []
    given = list(map(kind.accept, arrays[:-1] if absent else arrays, names))
    context = current_context()

    key = (describe, options, context, *map(kind.signature, given))
    call = _calls.get(key)
    if call is None:
        _require_one_device(kind, given, names)
        problem = describe(*map(kind.layout, given, names), *absent, *options)
        call = _Call(problem, context, kind, given[0])
        if len(_calls) >= MAX_CACHED_PLANS:
            _calls.clear()  # Needs no lock, and plans are cheap to make again.
        _calls[key] = call

    outputs = [allocate(given[0]) for allocate in call.allocators]
    pointers = [*map(kind.pointer, given), *absent, *map(kind.pointer, outputs)]
    # PyTorch's allocator reuses a block only for later work on the same stream, so the workspace
    # may be dropped while the kernels are still queued.
    workspace = call.allocate_workspace and call.allocate_workspace(given[0])
    scratch = 0 if workspace is None else kind.pointer(workspace)
    stream = 0 if call.gpu is None else kind.stream(call.gpu)
    if call.slices is None:
        call.plan.run(pointers, scratch, stream)
    else:
        for offsets in call.slices:
            moved = [p and p + offset for p, offset in zip(pointers, offsets, strict=True)]
            call.plan.run(moved, scratch, stream)
    for calls in state.traces:
        calls.append(json.loads(call.plan.record()))
    return outputs
