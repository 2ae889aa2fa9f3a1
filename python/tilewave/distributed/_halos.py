"""The exchange of halos, and the pieces in which a rank then computes its results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .._arrays import new_array
from .._layout import Sizes
from ._grid import Box, common_box, part, sizes_of
from ._ranks import Ranks
from ._windows import Reader, peel


class Piece(NamedTuple):
    results: Box
    reads: Box


class Route(NamedTuple):
    """For one rank, and one direction between a layer's two sides. Boxes are spatial."""

    held: Box
    results: Box
    outgoing: list[tuple[int, Box]]
    incoming: list[tuple[int, Box]]
    interior: Piece | None
    slabs: list[Piece]

    @staticmethod
    def of(own: int, held: Sequence[Box], results: Sequence[Box], readers: list[Reader]) -> Route:
        def piece(box: Box) -> Piece:
            return Piece(box, tuple(reads(r) for reads, r in zip(readers, box, strict=True)))

        def halos(pairs: list[tuple[int, int]]) -> Iterator[tuple[int, Box]]:
            for peer, (sender, receiver) in enumerate(pairs):
                box = common_box(held[sender], piece(results[receiver]).reads)
                if peer != own and all(results[receiver]) and all(box):
                    yield peer, box

        core, slabs = peel(results[own], held[own], readers)
        return Route(
            held[own],
            results[own],
            list(halos([(own, peer) for peer in range(len(held))])),
            list(halos([(peer, own) for peer in range(len(held))])),
            piece(core) if core else None,
            [piece(slab) for slab in slabs],
        )


def new_block(like: Any, channels: int, box: Box, order: Sizes) -> Any:
    """Of `like`'s batch, with its axes in `order` in memory."""
    return new_array(like, (len(like), channels, *sizes_of(box)), order)


class Halos:
    """A shard, and what its rank reads of the others."""

    def __init__(self, shard: Any, route: Route, order: Sizes, blocks: Sequence[Any] = ()) -> None:
        self._shard, self._route, self._order = shard, route, order
        self.blocks = blocks
        self._transfer: Any = None

    def _block(self, box: Box) -> Any:
        return new_block(self._shard, self._shard.shape[1], box, self._order)

    def start(self, ranks: Ranks) -> Halos:
        route, order = self._route, self._order
        self.blocks = [self._block(box) for _, box in route.incoming]
        outgoing = [(peer, part(self._shard, route.held, box)) for peer, box in route.outgoing]
        incoming = zip(route.incoming, self.blocks, strict=True)
        self._transfer = ranks.start(
            [(peer, view.permute(order).contiguous()) for peer, view in outgoing],
            [(peer, block.permute(order)) for (peer, _), block in incoming],
        )
        return self

    def pieces(self) -> Iterator[tuple[Piece, Any]]:
        """Each piece and what it reads. The interior comes first, before the halos are waited
        for, and is a view of the shard."""
        route = self._route
        if route.interior:
            yield route.interior, part(self._shard, route.held, route.interior.reads)
        if self._transfer:
            self._transfer.wait()
        boxes = [route.held, *(box for _, box in route.incoming)]
        for slab in route.slabs:
            joined = self._block(slab.reads)
            for box, tensor in zip(boxes, (self._shard, *self.blocks), strict=True):
                both = common_box(box, slab.reads)
                part(joined, slab.reads, both).copy_(part(tensor, box, both))
            yield slab, joined
