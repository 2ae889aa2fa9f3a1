"""What every mask is to Tilewave: a window, and a place for each sequence's keys.

`_native` gives the keys, the values and the options of one of Tilewave's attention functions.
`materialize` is for tests and debugging, and no kernel uses it.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from ._sequences import Movable, _GappySeqInfo, _PaddedSeqLenInfo, _SeqLenInfo

Window = tuple[int | None, int | None]
Native = tuple[Any, Any, dict[str, Any]]
# A sequence's queries, and its keys in order.
Block = tuple[range, Any]


class AttentionBias(Movable):
    def materialize(self, shape: Any, dtype: Any = torch.float32, device: Any = "cpu") -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not say which keys are visible")


class Mask(AttentionBias):
    _ALIGN: ClassVar[str] = "bottom_right"

    def _window(self) -> Window:
        return None, None

    def _blocks(self, queries: int, keys: int) -> Iterable[Block]:
        return [(range(queries), torch.arange(keys))]

    def _native(self, k: Any, v: Any) -> Native:
        left, right = window = self._window()
        if left is None and right in (None, 0):
            return k, v, {"causal": right == 0, "align": self._ALIGN}
        return k, v, {"window": window, "align": self._ALIGN}

    def materialize(self, shape: Any, dtype: Any = torch.float32, device: Any = "cpu") -> Any:
        left, right = self._window()
        bias = torch.full(shape[-2:], -torch.inf)
        for queries, keys in self._blocks(*shape[-2:]):
            if queries.stop > shape[-2] or (len(keys) and keys.max() >= shape[-1]):
                raise ValueError(f"shape: {tuple(shape)} is too small for this mask's sequences")
            diagonal = 0 if self._ALIGN == "top_left" else len(keys) - len(queries)
            visible = torch.ones(len(queries), len(keys), dtype=torch.bool)
            visible = visible if right is None else visible.tril(diagonal + right)
            visible = visible if left is None else visible.triu(diagonal - left)
            bias[queries.start : queries.stop, keys] = torch.where(visible, 0, -torch.inf)
        return bias.to(device, dtype).expand(shape)


class Causal(Mask):
    def _window(self) -> Window:
        return None, 0


class CausalLocal(Mask):
    _window_size: int

    def __post_init__(self) -> None:
        if self._window_size < 1:
            raise ValueError(f"window_size: is {self._window_size}, but must be positive")

    def _window(self) -> Window:
        return self._window_size - 1, 0


class Local(Mask):
    window_left: int
    window_right: int

    def __post_init__(self) -> None:
        if min(self.window_left, self.window_right) < 0:
            raise ValueError(f"window: {self._window()} has a negative side")

    def _window(self) -> Window:
        return self.window_left, self.window_right


@dataclass
class Packed(Mask):
    """Its `_native` takes [tokens, heads, width]."""

    q_seqinfo: _SeqLenInfo
    k_seqinfo: Any

    def _keys(self) -> Iterable[Any]:
        return (torch.arange(*interval) for interval in self.k_seqinfo.intervals())

    def _blocks(self, queries: int, keys: int) -> Iterable[Block]:
        rows = (range(*interval) for interval in self.q_seqinfo.intervals())
        return zip(rows, self._keys(), strict=True)

    def _place_keys(self, k: Any, v: Any) -> Native:
        keys = self.k_seqinfo
        return k, v, {"cu_seqlens_k": keys.seqstart, "max_seqlen_k": keys.max_seqlen}

    def _native(self, k: Any, v: Any) -> Native:
        k, v, options = self._place_keys(k, v)
        options.update({"cu_seqlens_q": self.q_seqinfo.seqstart})
        options.update({"max_seqlen_q": self.q_seqinfo.max_seqlen})
        return k, v, {**options, **super()._native(k, v)[2]}


class Padded(Packed):
    k_seqinfo: _PaddedSeqLenInfo

    def _place_keys(self, k: Any, v: Any) -> Native:
        # A decoding loop may change `seqlen` in place, so the other lengths can be out of date.
        keys, end = self.k_seqinfo, self.k_seqinfo.seqstart_py[-1]
        options = {"cu_seqlens_k": keys.seqstart, "kv_lengths": keys.seqlen}
        return k[:end], v[:end], {**options, "max_seqlen_k": keys.padding}


def _in_pages_of_one(k: Any, v: Any, positions: Any, lengths: Any) -> Native:
    return k[:, None], v[:, None], {"block_table": positions, "kv_lengths": lengths}


def _positions(keys: _GappySeqInfo) -> Any:
    """[sequences, longest]. Those past a sequence's length are never read."""
    starts = keys.seqstart[: len(keys.seqlen_py), None]
    return starts + torch.arange(keys.max_seqlen, device=starts.device)


class Gappy(Packed):
    k_seqinfo: _GappySeqInfo

    def _place_keys(self, k: Any, v: Any) -> Native:
        keys, starts = self.k_seqinfo, self.k_seqinfo.seqstart_py
        ends = [end for _, end in keys.intervals()]
        if starts[-1] > len(k) or any(e > s for e, s in zip(ends, starts[1:], strict=True)):
            return _in_pages_of_one(k, v, _positions(keys), keys.seqlen)
        used = slice(starts[0], starts[-1])
        options = {"cu_seqlens_k": keys.seqstart - starts[0], "kv_lengths": keys.seqlen}
        return k[used], v[used], options


@dataclass
class Paged(Packed):
    block_tables: Any
    page_size: int

    def _physical(self, pages: Any, logical: Any) -> Any:
        page = (logical // self.page_size).clamp(max=pages.shape[-1] - 1)
        return pages.gather(-1, page).long() * self.page_size + logical % self.page_size

    def _starts(self) -> Iterable[int]:
        return [0] * len(self.k_seqinfo.seqlen_py)

    def _keys(self) -> Iterable[Any]:
        rows = zip(self.block_tables.cpu(), self._starts(), self.k_seqinfo.seqlen_py, strict=False)
        return (self._physical(pages, torch.arange(start, end)) for pages, start, end in rows)

    def _place_keys(self, k: Any, v: Any) -> Native:
        shape = (len(k) // self.page_size, self.page_size)
        k, v = (x[: shape[0] * shape[1]].unflatten(0, shape) for x in (k, v))
        return k, v, {"block_table": self.block_tables, "kv_lengths": self.k_seqinfo.seqlen}


class PagedGappy(Paged):
    k_seqinfo: _GappySeqInfo

    def _starts(self) -> Iterable[int]:
        return self.k_seqinfo.seqstart_py

    def _place_keys(self, k: Any, v: Any) -> Native:
        keys = self.k_seqinfo.to(self.block_tables.device)
        positions = self._physical(self.block_tables, _positions(keys))
        return _in_pages_of_one(k, v, positions, keys.seqlen - keys.seqstart[: len(keys.seqlen)])
