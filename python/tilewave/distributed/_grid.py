"""Which box of a tensor each rank holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

from .._arguments import whole
from .._layout import Sizes

Box = tuple[range, ...]  # A range for each axis.
Axes = int | Sequence[int]


def overlap(a: range, b: range) -> range:
    start = max(a.start, b.start)
    return range(start, max(min(a.stop, b.stop), start))


def common_box(a: Box, b: Box) -> Box:
    return tuple(overlap(x, y) for x, y in zip(a, b, strict=True))


def sizes_of(box: Box) -> Sizes:
    return tuple(map(len, box))


def part(tensor: Any, held: Box, wanted: Box) -> Any:
    """A view of `wanted`, in a tensor whose last axes hold `held`."""
    pairs = zip(held, wanted, strict=True)
    cuts = [slice(w.start - h.start, w.stop - h.start) if w else slice(0) for h, w in pairs]
    return tensor[(..., *cuts)]


def end_to_end(lengths: Sequence[int]) -> list[range]:
    return [range(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


def zigzag(lengths: Sequence[int]) -> list[list[range]]:
    """Each rank's two chunks of an interleaved sequence: out along the ranks, and back again."""
    chunks = end_to_end([n - n // 2 for n in lengths] + [n // 2 for n in reversed(lengths)])
    return [[chunks[rank], chunks[-1 - rank]] for rank in range(len(lengths))]


def _wholes(value: Any, name: str) -> Sizes:
    return tuple(whole(n, name) for n in (value if isinstance(value, list | tuple) else [value]))


def _even_grid(ranks: int, axes: int) -> Sizes:
    """As near to a cube as the factors allow, with the largest first."""
    if axes == 1:
        return (ranks,)
    first = next(n for n in range(1, ranks + 1) if ranks % n == 0 and n**axes >= ranks)
    return tuple(sorted((first, *_even_grid(ranks // first, axes - 1)), reverse=True))


class Grid(NamedTuple):
    """The ranks lie in it with the last of its axes changing fastest."""

    axes: Sizes  # Of the tensor.
    counts: Sizes

    @staticmethod
    def of(dim: Any, grid: Any, ranks: int, tensor_rank: int, first_axis: int = 0) -> Grid:
        given = _wholes(dim, "dim")
        axes = tuple(axis + tensor_rank if axis < 0 else axis for axis in given)
        if not axes or not all(first_axis <= axis < tensor_rank for axis in axes):
            raise ValueError(f"dim: {dim} must name axes from {first_axis} to {tensor_rank - 1}")
        if len(set(axes)) < len(axes):
            raise ValueError(f"dim: {dim} names an axis twice")
        counts = _even_grid(ranks, len(axes)) if grid is None else _wholes(grid, "grid")
        if len(counts) != len(axes) or min(counts) < 1 or math.prod(counts) != ranks:
            raise ValueError(
                f"grid: {grid} needs a count for each axis in dim, whose product is {ranks} ranks"
            )
        return Grid(axes, counts)

    def places(self) -> list[Sizes]:
        return list(product(*map(range, self.counts)))

    def boxes(self, shapes: Sequence[Sequence[int]]) -> list[Box]:
        """From the shape of each rank's shard."""
        places = self.places()
        boxes = [[range(n) for n in shape] for shape in shapes]
        for i, axis in enumerate(self.axes):
            firsts: dict[int, int] = {}
            for rank, place in enumerate(places):
                first = firsts.setdefault(place[i], rank)
                if shapes[rank][axis] != shapes[first][axis]:
                    raise ValueError(
                        f"the ranks disagree: ranks {first} and {rank} hold the same slice of axis "
                        f"{axis}, but have {shapes[first][axis]} and {shapes[rank][axis]} of it"
                    )
            slices = end_to_end([shapes[rank][axis] for rank in firsts.values()])
            for box, place in zip(boxes, places, strict=True):
                box[axis] = slices[place[i]]
        return [tuple(box) for box in boxes]
