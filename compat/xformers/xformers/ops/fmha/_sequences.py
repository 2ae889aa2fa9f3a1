"""Where each sequence of a packed batch lies. Callers read and write these fields by name."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import torch

Self = TypeVar("Self")


def _integers(values: Sequence[int], device: Any) -> Any:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.tensor(values, dtype=torch.int32, device=device)


def _lengths(values: Iterable[int]) -> list[int]:
    lengths = [int(value) for value in values]
    if not lengths or min(lengths) < 0:
        raise ValueError(f"seqlens: {lengths} needs at least one length, and none negative")
    return lengths


class Movable:
    def to(self: Self, device: Any) -> Self:
        moved = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, torch.Tensor | Movable):
                setattr(moved, name, value.to(device))
        return moved


@dataclass
class _SeqLenInfo(Movable):
    """Sequences end to end."""

    seqstart: Any
    max_seqlen: int
    min_seqlen: int
    seqstart_py: list[int]

    @classmethod
    def from_seqlens(cls, seqlens: Iterable[int], *, device: Any = None) -> _SeqLenInfo:
        lengths = _lengths(seqlens)
        starts = [0, *accumulate(lengths)]
        return _SeqLenInfo(_integers(starts, device), max(lengths), min(lengths), starts)

    def intervals(self) -> Iterable[tuple[int, int]]:
        return pairwise(self.seqstart_py)

    def split(self, x: Any, batch_sizes: Sequence[int] | None = None) -> list[Any]:
        """Each of `batch_sizes` gathers that many equal sequences into one tensor."""
        starts = self.seqstart_py
        if x.shape[:2] != (1, starts[-1]):
            raise ValueError(f"x: shape {tuple(x.shape)} must start with (1, {starts[-1]})")
        counts = batch_sizes or [1] * (len(starts) - 1)
        sizes = [starts[end] - starts[first] for first, end in pairwise([0, *accumulate(counts)])]
        parts = zip(x[0].split(sizes), counts, strict=True)
        return [part.unflatten(0, (count, len(part) // count)) for part, count in parts]


@dataclass
class _SpacedSeqInfo(_SeqLenInfo):
    seqlen: Any
    seqlen_py: list[int]

    def intervals(self) -> Iterable[tuple[int, int]]:
        return ((s, s + n) for s, n in zip(self.seqstart_py, self.seqlen_py, strict=False))


@dataclass
class _PaddedSeqLenInfo(_SpacedSeqInfo):
    """Sequences that start `padding` apart."""

    padding: int

    @classmethod
    def from_seqlens_padded(
        cls, seqlens: Sequence[int], padding: int, *, device: Any = None
    ) -> _PaddedSeqLenInfo:
        lengths = _lengths(seqlens)
        if max(lengths) > padding:
            raise ValueError(f"seqlens: {max(lengths)} is more than the padding, {padding}")
        starts = [n * padding for n in range(len(lengths) + 1)]
        common = _integers(starts, device), max(lengths), min(lengths), starts
        return cls(*common, _integers(lengths, device), lengths, padding)


@dataclass
class _GappySeqInfo(_SpacedSeqInfo):
    """Sequences that start anywhere. In pages, each counts from its own first page, and `seqlen`
    holds its end."""

    @classmethod
    def from_seqlens_gappy(
        cls, seqstarts: Sequence[int], seqlens: Sequence[int], paged: bool, *, device: Any = None
    ) -> _GappySeqInfo:
        lengths, starts = _lengths(seqlens), [int(start) for start in seqstarts]
        counts = (len(lengths), len(lengths) + 1) if paged else (len(lengths) + 1,)
        if len(starts) not in counts:
            raise ValueError(f"seqstarts: has {len(starts)} entries, but needs {counts[0]}")
        common = _integers(starts, device), max(lengths), min(lengths), starts
        if paged:
            lengths = [start + length for start, length in zip(starts, lengths, strict=False)]
        return cls(*common, _integers(lengths, device), lengths)
