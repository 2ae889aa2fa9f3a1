"""The order in which keys and values reach each rank, and their gradients return.

At step s, a rank works on those of the rank s places before it in the ring. They come straight from
their owner, so that keys which no query sees are never sent. Long sequences go round a few heads at
a time, which keeps what is in flight small.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from ._blocks import Block, Chunks, Mask, blocks_between, fewest_blocks, spans_read
from ._ranks import Ranks, Transfer

_MOST_ROUNDS = 8
# The queries times heads that a round needs, to fill the device.
_LEAST_ROWS = {"cpu": 4096, "cuda": 65536}


def rounds_of_heads(q: Any, kv_heads: int, most_queries: int) -> list[slice]:
    """Of keys and values."""
    rows = len(q) * most_queries * q.shape[2]
    count = max(min(rows // _LEAST_ROWS[q.device.type], kv_heads, _MOST_ROUNDS), 1)
    return [slice(*ends) for ends in pairwise(kv_heads * i // count for i in range(count + 1))]


class Step(NamedTuple):
    source: int  # Whose keys this rank works on,
    blocks: list[Block]
    taken: list[slice]
    target: int  # and who works on this rank's.
    given: list[slice]


def steps_for(
    own: int, queries: Sequence[Chunks], keys: Sequence[Chunks], mask: Mask, by_position: bool
) -> list[Step]:
    """`by_position` says that something besides the mask depends on where a token lies."""
    cut = blocks_between if by_position else fewest_blocks
    steps = []
    for distance in range(len(queries)):
        source, target = (own - distance) % len(queries), (own + distance) % len(queries)
        blocks = cut(queries[own], keys[source], mask)
        given = spans_read(cut(queries[target], keys[own], mask))
        steps.append(Step(source, blocks, spans_read(blocks), target, given))
    return steps


class Spans(NamedTuple):
    """Some runs of a rank's keys, or of what goes with them: a pair of tensors for each."""

    spans: Sequence[slice]
    tensors: Sequence[Any]

    def at(self, columns: slice) -> list[Any]:
        i = next(i for i, span in enumerate(self.spans) if columns.stop <= span.stop)
        start = self.spans[i].start
        return [
            each[:, columns.start - start : columns.stop - start]
            for each in self.tensors[2 * i : 2 * i + 2]
        ]


def views(pair: Sequence[Any], spans: Sequence[slice], heads: slice = slice(None)) -> list[Any]:
    return [each[:, span, heads] for span in spans for each in pair]


def buffers(pair: Sequence[Any], spans: Sequence[slice], dtype: Any = None) -> list[Any]:
    return [
        each.new_empty((len(each), span.stop - span.start, *each.shape[2:]), dtype=dtype)
        for span in spans
        for each in pair
    ]


def circulate(
    ranks: Ranks, k: Any, v: Any, rounds: Sequence[slice], steps: Sequence[Step]
) -> Iterator[Spans]:
    """The keys and values for each step of each round. The next step's are then on their way."""

    def start(heads: slice, step: Step) -> Transfer | None:
        if step.source == ranks.own:
            return None
        pair = k[:, :, heads], v[:, :, heads]
        return ranks.start(
            [(step.target, view.contiguous()) for view in views(pair, step.given)],
            [(step.source, buffer) for buffer in buffers(pair, step.taken)],
        )

    stages = [(heads, step) for heads in rounds for step in steps]
    coming = start(*stages[0])
    for i, (heads, step) in enumerate(stages):
        tensors = coming.wait() if coming else views((k, v), step.taken, heads)
        coming = start(*stages[i + 1]) if i + 1 < len(stages) else None
        yield Spans(step.taken, tensors)
