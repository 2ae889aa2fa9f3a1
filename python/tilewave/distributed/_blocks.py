"""Cuts the scores of a split sequence into blocks that the one-device kernels can mask."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ._grid import end_to_end, overlap

Chunks = Sequence[range]  # A rank's positions in the sequence, in the order that it holds them.

_UNBOUNDED = 1 << 60


class Mask(NamedTuple):
    """Query i sees key j if i + lowest <= j <= i + highest. For sinks, only the second counts."""

    lowest: int
    highest: int
    sink_tokens: int

    @staticmethod
    def of(diagonal: int, left: int | None, right: int | None, sink_tokens: int) -> Mask:
        return Mask(
            -_UNBOUNDED if left is None else diagonal - left,
            _UNBOUNDED if right is None else diagonal + right,
            0 if left is None else sink_tokens,
        )


class Block(NamedTuple):
    queries: range  # In the sequence.
    keys: range
    rows: slice  # The same in their ranks' tensors.
    columns: slice
    window: tuple[int | None, int | None]  # About the diagonal from its top left corner.


def _trimmed(queries: range, keys: range, lowest: int, highest: int) -> tuple[range, range]:
    """Without the queries that see none of the keys, and the keys that none sees."""
    if keys:
        queries = overlap(queries, range(keys.start - highest, keys.stop - lowest))
    if not queries or not keys:
        return range(0), range(0)
    return queries, overlap(keys, range(queries.start + lowest, queries.stop + highest))


def _placed(chunks: Chunks) -> Iterator[tuple[range, int]]:
    """Each chunk, and what turns its positions into indices of its tensor."""
    for chunk, local in zip(chunks, end_to_end([len(each) for each in chunks]), strict=True):
        yield chunk, local.start - chunk.start


def _zones(chunk: range, mask: Mask) -> Iterator[tuple[range, int]]:
    yield overlap(chunk, range(mask.sink_tokens)), -_UNBOUNDED
    yield overlap(chunk, range(mask.sink_tokens, _UNBOUNDED)), mask.lowest


def blocks_between(query_chunks: Chunks, key_chunks: Chunks, mask: Mask) -> list[Block]:
    """Once a block is trimmed, its first query sees its first key. So the diagonal from that corner
    lies inside the window, whose two sides are then not negative."""
    blocks = []
    for key_chunk, to_column in _placed(key_chunks):
        for zone, lowest in _zones(key_chunk, mask):
            for query_chunk, to_row in _placed(query_chunks):
                queries, keys = _trimmed(query_chunk, zone, lowest, mask.highest)
                if not queries:
                    continue
                shift = queries.start - keys.start
                left, right = -(lowest + shift), mask.highest + shift
                window = (
                    left if left < len(queries) - 1 else None,
                    right if right < len(keys) - 1 else None,
                )
                rows = slice(queries.start + to_row, queries.stop + to_row)
                columns = slice(keys.start + to_column, keys.stop + to_column)
                blocks.append(Block(queries, keys, rows, columns, window))
    return blocks


def _union(a: Block, b: Block) -> Block | None:
    if a.window != (None, None) or b.window != (None, None):
        return None
    if a.columns == b.columns and a.rows.stop == b.rows.start:
        return a._replace(rows=slice(a.rows.start, b.rows.stop))
    if a.rows == b.rows and a.columns.stop == b.columns.start:
        return a._replace(columns=slice(a.columns.start, b.columns.stop))
    return None


def fewest_blocks(query_chunks: Chunks, key_chunks: Chunks, mask: Mask) -> list[Block]:
    """These may span two chunks, so only their first query and key have a known position."""
    if (
        query_chunks == key_chunks
        and mask.lowest == -_UNBOUNDED
        and mask.highest in (0, _UNBOUNDED)
    ):
        # Only the order of the tokens matters, and a rank holds its own in order.
        start = query_chunks[0].start
        query_chunks = key_chunks = [range(start, start + sum(map(len, query_chunks)))]
    blocks: list[Block] = []
    for block in blocks_between(query_chunks, key_chunks, mask):
        if blocks and (both := _union(blocks[-1], block)):
            blocks[-1] = both
        else:
            blocks.append(block)
    return blocks


def spans_read(blocks: Sequence[Block]) -> list[slice]:
    """The runs of columns that the blocks read, in order."""
    spans: list[slice] = []
    for columns in sorted((block.columns for block in blocks), key=lambda each: each.start):
        if spans and columns.start <= spans[-1].stop:
            spans[-1] = slice(spans[-1].start, max(spans[-1].stop, columns.stop))
        else:
            spans.append(columns)
    return spans
