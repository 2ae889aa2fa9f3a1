"""Which positions of a convolution's two sides meet, along one axis.

The *fine* side is a convolution's input, or a transposed one's output. The *coarse* side is the
other, with a position for each window.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from ._grid import Box

# A slab one result thick costs as much as a whole tile of Winograd's. So where the interior can
# spare them, it is cut between tiles.
_TILE, _AMPLE_INTERIOR = 4, 12


def _clamp(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)


class Axis(NamedTuple):
    stride: int
    padding: int  # Before the fine side.
    extent: int  # From a window's first tap to its last, inclusive.
    fine: int  # The two lengths.
    coarse: int

    def _start(self, window: int) -> int:
        return window * self.stride - self.padding

    def _end(self, windows: range) -> int:
        return self._start(windows.stop - 1) + self.extent

    def _centre(self, window: int) -> int:
        return self._start(window) + (self.extent - 1) // 2

    # In these two, the first and the last slice also take what is centred in the padding.

    def coarse_owned_with(self, fine: range) -> range:
        def edge(at: int) -> int:
            if at in (0, self.fine):
                return self.coarse if at else 0
            return bisect_left(range(self.coarse), at, key=self._centre)

        return range(edge(fine.start), edge(fine.stop))

    def fine_owned_with(self, coarse: range) -> range:
        def edge(at: int) -> int:
            if at in (0, self.coarse):
                return self.fine if at else 0
            return _clamp(self._centre(at), 0, self.fine)

        return range(edge(coarse.start), edge(coarse.stop))

    def fine_read_by(self, coarse: range) -> range:
        start = _clamp(self._start(coarse.start), 0, self.fine)
        return range(start, _clamp(self._end(coarse), start, self.fine))

    def coarse_read_by(self, fine: range) -> range:
        """The first starts no later than `fine`, since padding cannot be negative."""
        first_to_reach = -((self.extent - 1 - self.padding - fine.start) // self.stride)
        last_before = (fine.start + self.padding) // self.stride
        start = _clamp(min(first_to_reach, last_before), 0, self.coarse - 1)
        return range(start, min((fine.stop - 1 + self.padding) // self.stride + 1, self.coarse))

    def overhang(self, coarse: range, fine: range) -> tuple[int, int]:
        """How far the windows reach before and after `fine`. The second may be negative."""
        start, end = self._start(coarse.start), self._end(coarse)
        before = fine.start - start if fine else 0
        return before, end - start - before - len(fine)


Reader = Callable[[range], range]  # From some results, to what they read.


def _interior(results: range, held: range, reads: Reader) -> range:
    def first(is_past: Callable[[range], bool]) -> int:
        return bisect_left(results, True, key=lambda at: is_past(reads(range(at, at + 1))))

    start = first(lambda read: read.start >= held.start)
    stop = first(lambda read: read.stop > held.stop)
    if stop - start >= _AMPLE_INTERIOR:
        start += -start % _TILE
        stop -= stop % _TILE if stop < len(results) else 0
    return results[start:stop]


def peel(results: Box, held: Box, readers: list[Reader]) -> tuple[Box | None, list[Box]]:
    """The results that read only what is held, if any do, and slabs that cover the others."""
    if not all(results):
        return None, []
    core = tuple(map(_interior, results, held, readers))
    if not all(core):
        return None, [results]
    slabs = [
        (*core[:axis], side, *results[axis + 1 :])
        for axis, (outer, inner) in enumerate(zip(results, core, strict=True))
        for side in (range(outer.start, inner.start), range(inner.stop, outer.stop))
        if side
    ]
    return core, slabs
