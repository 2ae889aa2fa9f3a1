"""Cuts a tensor into the shards that the other functions take, and joins them again."""

from __future__ import annotations

from typing import Any

import torch

from .._arguments import whole
from ._grid import Axes, Box, Grid, end_to_end, part, zigzag
from ._ranks import Ranks, describe_tensor, uncompiled


def _grid_for(tensor: Any, dim: Axes, grid: Axes | None, ranks: Ranks, interleaved: bool) -> Grid:
    describe_tensor(tensor, "tensor")
    made = Grid.of(dim, grid, ranks.count, tensor.dim())
    if interleaved and len(made.axes) > 1:
        raise ValueError(f"interleaved: takes one axis, but dim is {dim}")
    return made


def _even_lengths(length: int, count: int, multiple: int) -> list[int]:
    units, rest = divmod(length, multiple)
    lengths = [(units // count + (i < units % count)) * multiple for i in range(count)]
    lengths[-1] += rest
    return lengths


def shard(
    tensor: Any,
    dim: Axes,
    *,
    group: Any = None,
    grid: Axes | None = None,
    multiple: int = 1,
    interleaved: bool = False,
) -> Any:
    """A copy of this rank's part of a tensor that every rank has. Nothing is sent.

    Slices start at a `multiple`, such as the product of a U-Net's strides. `interleaved` gives the
    two chunks that `attention` expects with that option.
    """
    ranks = Ranks(group)
    layout = _grid_for(tensor, dim, grid, ranks, interleaved)
    if whole(multiple, "multiple") < 1:
        raise ValueError(f"multiple: {multiple} is less than 1")
    for axis, count, place in zip(*layout, layout.places()[ranks.own], strict=True):
        lengths = _even_lengths(tensor.shape[axis], count, multiple)
        if interleaved:
            return torch.cat(
                [tensor.narrow(axis, c.start, len(c)) for c in zigzag(lengths)[place]], axis
            )
        tensor = tensor.narrow(axis, end_to_end(lengths)[place].start, lengths[place])
    return tensor.clone()


@uncompiled
def gather(
    tensor: Any,
    dim: Axes,
    *,
    group: Any = None,
    grid: Axes | None = None,
    interleaved: bool = False,
) -> Any:
    """The whole tensor, on every rank, from each one's shard. It has no gradient."""
    ranks = Ranks(group)

    def describe() -> tuple[dict[str, object], Any]:
        layout = _grid_for(tensor, dim, grid, ranks, interleaved)
        common = {"function": "gather", "dim": layout.axes, "grid": layout.counts}
        shape = describe_tensor(tensor.detach(), "tensor", layout.axes)
        return {**common, "interleaved": bool(interleaved), "tensor": shape}, tensor.shape

    shapes = ranks.agree(describe)
    layout = _grid_for(tensor, dim, grid, ranks, interleaved)
    own = tensor.detach().contiguous()
    others = [rank for rank in range(ranks.count) if rank != ranks.own]
    shards = ranks.start(
        [(rank, own) for rank in others], [(rank, own.new_empty(shapes[rank])) for rank in others]
    ).wait()
    shards.insert(ranks.own, own)
    if interleaved:
        (axis,) = layout.axes
        halves = [each.tensor_split(2, axis) for each in shards]
        return torch.cat([a for a, _ in halves] + [b for _, b in reversed(halves)], axis)
    boxes = layout.boxes(shapes)
    everything: Box = tuple(range(each.stop) for each in boxes[-1])
    joined = own.new_empty([len(each) for each in everything])
    for box, each in zip(boxes, shards, strict=True):
        part(joined, everything, box).copy_(each)
    return joined
