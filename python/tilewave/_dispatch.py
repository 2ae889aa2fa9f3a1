"""The path that every call takes: find or make its plan, allocate the outputs, and run."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._arrays import ArrayKind, kind_of
from ._layout import Layout
from ._native import Context, Operation, Plan
from ._state import current_context, state

MAX_CACHED_PLANS = 1024


@dataclass(frozen=True)
class Problem:
    """What a function makes of its arguments' layouts."""

    fields: dict[str, Any]  # Of the operation's C struct.
    outputs: Sequence[Layout]  # As the caller gets them.
    # If the problem is one slice of the call: for each slice, each array's offset in bytes.
    slices: Sequence[Sequence[int]] | None = None
    # The data struct's fields for the arrays and then the outputs, if those are not its first.
    data_names: Sequence[str] = ()
    # Fields of a trace's record that the library cannot know.
    recorded_as: dict[str, str] = field(default_factory=dict)


class _Call:
    def __init__(
        self,
        operation: Operation,
        problem: Problem,
        context: Context,
        kind: ArrayKind,
        given: Sequence[Any],
    ) -> None:
        like = given[0]
        self.gpu = kind.gpu(like)
        stream = 0 if self.gpu is None else kind.stream(self.gpu)
        self.plan = Plan(operation, context, problem.fields, self.gpu, stream)
        self.allocators = [kind.allocator(layout, like) for layout in problem.outputs]
        self.run = self.plan.runner(problem.data_names, len(given) + len(problem.outputs))
        self.slices, self.recorded_as = problem.slices, problem.recorded_as
        words = Layout.dense("float32", (-(-self.plan.workspace // 4),))
        self.allocate_workspace = kind.allocator(words, like) if self.plan.workspace else None


def _require_one_device(kind: ArrayKind, arrays: Sequence[Any], names: Sequence[str]) -> None:
    for array, name in zip(arrays, names, strict=True):
        if array is not None and kind.gpu(array) != kind.gpu(arrays[0]):
            raise ValueError(
                f"{name}: is on {array.device}, but {names[0]} is on {arrays[0].device}"
            )


_calls: dict[Hashable, _Call] = {}


def dispatch(
    operation: Operation,
    describe: Callable[..., Problem],
    names: Sequence[str],
    arrays: Iterable[Any],
    *options: Hashable,
    optional: int = 1,
) -> list[Any]:
    """Runs `describe(*layouts, *options)` on the arrays. The last `optional` may be None."""
    given = list(arrays)
    kind = kind_of(given[0], names[0])
    # Every call pays for these lines, and a comprehension costs a function call of its own.
    signatures: list[Hashable] = []
    pointers = []
    for place, array in enumerate(given):
        if array is None:
            signatures.append(None)
            pointers.append(0)
        else:
            given[place] = usable = kind.accept(array, names[place])
            signatures.append(kind.signature(usable))
            pointers.append(kind.pointer(usable))
    first = given[0]
    context = current_context(kind.switches(first, operation.name))

    key = (describe, options, context, *signatures)
    call = _calls.get(key)
    if call is None:
        for array, name in zip(given[: len(given) - optional], names, strict=False):
            kind.accept(array, name)
        _require_one_device(kind, given, names)
        layouts = (a if a is None else kind.layout(a, n) for a, n in zip(given, names, strict=True))
        problem = describe(*layouts, *options)
        call = _Call(operation, problem, context, kind, given)
        if len(_calls) >= MAX_CACHED_PLANS:
            _calls.clear()  # Needs no lock, and plans are cheap to make again.
        if not call.plan.is_provisional:
            _calls[key] = call

    outputs = []
    for allocate in call.allocators:
        outputs.append(allocate(first))
        pointers.append(kind.pointer(outputs[-1]))
    # PyTorch's allocator reuses a block only for later work on the same stream, so the workspace
    # may be dropped while the kernels are still queued.
    workspace = call.allocate_workspace and call.allocate_workspace(first)
    scratch = 0 if workspace is None else kind.pointer(workspace)
    stream = 0 if call.gpu is None else kind.stream(call.gpu)
    if call.slices is None:
        call.run(pointers, scratch, stream)
    else:
        for offsets in call.slices:
            moved = [p and p + offset for p, offset in zip(pointers, offsets, strict=True)]
            call.run(moved, scratch, stream)
    for calls in state.traces:
        calls.append(json.loads(call.plan.record()) | call.recorded_as)
    return outputs
