"""The masks of xFormers, by its names. _mask.py says what each base means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from . import _mask
from ._mask import AttentionBias as AttentionBias
from ._mask import Causal, CausalLocal, Local, Native
from ._sequences import _GappySeqInfo, _PaddedSeqLenInfo, _SeqLenInfo

Lengths = Sequence[int]
Made = TypeVar("Made")


def _queries(q_seqlen: Lengths, kv_seqlen: Lengths, device: Any) -> _SeqLenInfo:
    if len(q_seqlen) != len(kv_seqlen):
        raise ValueError(f"kv_seqlen: has {len(kv_seqlen)} lengths, but q_seqlen {len(q_seqlen)}")
    return _SeqLenInfo.from_seqlens(q_seqlen, device=device)


def _padded(q_seqlen: Lengths, padding: int, kv_seqlen: Lengths, device: Any = None) -> Any:
    keys = _PaddedSeqLenInfo.from_seqlens_padded(kv_seqlen, padding, device=device)
    return _queries(q_seqlen, kv_seqlen, device), keys


def _gappy(q_seqlen: Lengths, starts: Lengths, kv_seqlen: Lengths, paged: bool, device: Any) -> Any:
    keys = _GappySeqInfo.from_seqlens_gappy(starts, kv_seqlen, paged, device=device)
    return _queries(q_seqlen, kv_seqlen, device), keys


def _surplus_of_queries(mask: _mask.Packed) -> int:
    pairs = zip(mask.q_seqinfo.intervals(), mask.k_seqinfo.intervals(), strict=True)
    return max(len(range(*queries)) - len(range(*keys)) for queries, keys in pairs)


class LowerTriangularMask(Causal):
    _ALIGN = "top_left"

    def __init__(self, device: Any = None) -> None:
        """It holds no tensor, so the device does not matter."""

    def add_bias(self, bias: Any) -> LowerTriangularMaskWithTensorBias:
        return LowerTriangularMaskWithTensorBias(bias)


class LowerTriangularMaskWithTensorBias(LowerTriangularMask):
    def __init__(self, bias: Any) -> None:
        self._bias = bias

    def materialize(self, shape: Any, dtype: Any = torch.float32, device: Any = "cpu") -> Any:
        return super().materialize(shape, dtype, device) + self._bias.to(device, dtype)

    def _native(self, k: Any, v: Any) -> Native:
        return k, v, {**super()._native(k, v)[2], "bias": self._bias}


class LowerTriangularFromBottomRightMask(Causal):
    def make_local_attention(self, window_size: int) -> Any:
        return LowerTriangularFromBottomRightLocalAttentionMask(window_size)


@dataclass
class LowerTriangularFromBottomRightLocalAttentionMask(
    CausalLocal, LowerTriangularFromBottomRightMask
):
    _window_size: int


@dataclass
class LocalAttentionFromBottomRightMask(Local):
    window_left: int
    window_right: int


@dataclass
class BlockDiagonalMask(_mask.Packed):
    _batch_sizes: Lengths | None = None

    @classmethod
    def from_seqlens(
        cls, q_seqlen: Lengths, kv_seqlen: Lengths | None = None, *, device: Any = None
    ) -> BlockDiagonalMask:
        queries = _queries(q_seqlen, q_seqlen if kv_seqlen is None else kv_seqlen, device)
        if kv_seqlen is None:
            return cls(queries, queries)
        return cls(queries, _SeqLenInfo.from_seqlens(kv_seqlen, device=device))

    @classmethod
    def from_tensor_lists_qkv(
        cls, tensors_q: Sequence[Any], tensors_k: Sequence[Any], tensors_v: Any = None
    ) -> tuple[BlockDiagonalMask, Any, Any, Any]:
        """Each [batch, tokens, ...] tensor gives `batch` sequences."""
        lengths = ([x.shape[1] for x in xs for _ in range(len(x))] for xs in (tensors_q, tensors_k))
        mask = cls.from_seqlens(*lengths, device=tensors_q[0].device)
        mask._batch_sizes = [len(x) for x in tensors_q]
        return mask, _pack(tensors_q), _pack(tensors_k), tensors_v and _pack(tensors_v)

    @classmethod
    def from_tensor_list(cls, tensors: Sequence[Any]) -> tuple[BlockDiagonalMask, Any]:
        lengths = [x.shape[1] for x in tensors for _ in range(len(x))]
        mask = cls.from_seqlens(lengths, device=tensors[0].device)
        mask._batch_sizes = [len(x) for x in tensors]
        return mask, _pack(tensors)

    def split_queries(self, tensor: Any) -> list[Any]:
        return self.q_seqinfo.split(tensor, self._batch_sizes)

    def split_kv(self, tensor: Any) -> list[Any]:
        return list(self.k_seqinfo.split(tensor, self._batch_sizes))

    split = split_queries

    def _as(self, kind: type[Made], *more: int) -> Made:
        fields: Any = self.q_seqinfo, self.k_seqinfo, self._batch_sizes, *more
        return kind(*fields)

    def make_causal(self) -> BlockDiagonalCausalMask:
        return self._as(BlockDiagonalCausalMask)

    def make_causal_from_bottomright(self) -> BlockDiagonalCausalFromBottomRightMask:
        return self._as(BlockDiagonalCausalFromBottomRightMask)

    def make_local_attention(self, window_size: int) -> BlockDiagonalCausalLocalAttentionMask:
        return self._as(BlockDiagonalCausalLocalAttentionMask, window_size)

    def make_local_attention_from_bottomright(self, window_size: int) -> Any:
        return self._as(BlockDiagonalCausalLocalAttentionFromBottomRightMask, window_size)


def _pack(tensors: Sequence[Any]) -> Any:
    return torch.cat([x.flatten(0, 1) for x in tensors])[None]


@dataclass
class BlockDiagonalCausalMask(Causal, BlockDiagonalMask):
    _ALIGN = "top_left"


@dataclass
class BlockDiagonalCausalFromBottomRightMask(Causal, BlockDiagonalMask):
    def __post_init__(self) -> None:
        if _surplus_of_queries(self) > 0:
            raise ValueError("kv_seqlen: a sequence has fewer keys than queries")


@dataclass
class BlockDiagonalCausalLocalAttentionMask(CausalLocal, BlockDiagonalCausalMask):
    _window_size: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if _surplus_of_queries(self) >= self._window_size:
            raise ValueError(f"window_size: {self._window_size} leaves a query with no key")


@dataclass
class BlockDiagonalCausalLocalAttentionFromBottomRightMask(
    CausalLocal, BlockDiagonalCausalFromBottomRightMask
):
    _window_size: int = 0


@dataclass
class BlockDiagonalPaddedKeysMask(_mask.Padded):
    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Lengths,
        kv_padding: int,
        kv_seqlen: Lengths,
        causal_diagonal: Any = None,  # xFormers ignores it too.
        *,
        device: Any = None,
    ) -> BlockDiagonalPaddedKeysMask:
        return cls(*_padded(q_seqlen, kv_padding, kv_seqlen, device))

    def make_paged(self, block_tables: Any, page_size: int, paged_type: type[Any]) -> Any:
        return paged_type(self.q_seqinfo, self.k_seqinfo, block_tables, page_size)

    def make_local_attention(self, window_left: int, window_right: int) -> Any:
        sequences = self.q_seqinfo, self.k_seqinfo
        return BlockDiagonalLocalAttentionPaddedKeysMask(*sequences, window_left, window_right)


@dataclass
class BlockDiagonalCausalWithOffsetPaddedKeysMask(Causal, BlockDiagonalPaddedKeysMask):
    causal_diagonal: Any = None


@dataclass
class BlockDiagonalLocalAttentionPaddedKeysMask(Local, BlockDiagonalPaddedKeysMask):
    window_left: int
    window_right: int

    @classmethod
    def from_seqlens_local(
        cls,
        q_seqlen: Lengths,
        kv_padding: int,
        kv_seqlen: Lengths,
        window_left: int,
        window_right: int,
    ) -> BlockDiagonalLocalAttentionPaddedKeysMask:
        queries, keys = _padded(q_seqlen, kv_padding, kv_seqlen)
        return cls(queries, keys, window_left, window_right)


@dataclass
class BlockDiagonalCausalLocalAttentionPaddedKeysMask(CausalLocal, BlockDiagonalPaddedKeysMask):
    _window_size: int

    @classmethod
    def from_seqlens_local(
        cls, q_seqlen: Lengths, kv_padding: int, kv_seqlen: Lengths, window_size: int
    ) -> BlockDiagonalCausalLocalAttentionPaddedKeysMask:
        queries, keys = _padded(q_seqlen, kv_padding, kv_seqlen)
        return cls(queries, keys, window_size)


@dataclass
class BlockDiagonalGappyKeysMask(_mask.Gappy):
    @classmethod
    def from_seqlens(
        cls, q_seqlen: Lengths, kv_seqstarts: Lengths, kv_seqlen: Lengths, *, device: Any = None
    ) -> BlockDiagonalGappyKeysMask:
        return cls(*_gappy(q_seqlen, kv_seqstarts, kv_seqlen, False, device))

    def make_paged(
        self, block_tables: Any, page_size: int, notional_padding: int, paged_type: type[Any]
    ) -> Any:
        """Sequence n must lie within the nth stretch of `notional_padding` keys."""
        starts = [s - n * notional_padding for n, s in enumerate(self.k_seqinfo.seqstart_py[:-1])]
        queries = [end - start for start, end in self.q_seqinfo.intervals()]
        lengths = self.k_seqinfo.seqlen_py
        return paged_type.from_seqlens(queries, starts, lengths, block_tables, page_size)


class BlockDiagonalCausalWithOffsetGappyKeysMask(Causal, BlockDiagonalGappyKeysMask):
    pass


class PagedBlockDiagonalPaddedKeysMask(_mask.Paged):
    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Lengths,
        kv_seqlen: Lengths,
        block_tables: Any,
        page_size: int,
        *,
        device: Any = None,
    ) -> PagedBlockDiagonalPaddedKeysMask:
        room = block_tables.shape[1] * page_size
        queries, keys = _padded(q_seqlen, room, kv_seqlen, device or block_tables.device)
        return cls(queries, keys, block_tables, page_size)


class PagedBlockDiagonalCausalWithOffsetPaddedKeysMask(Causal, PagedBlockDiagonalPaddedKeysMask):
    pass


class PagedBlockDiagonalGappyKeysMask(_mask.PagedGappy):
    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Lengths,
        kv_seqstarts: Lengths,
        kv_seqlen: Lengths,
        block_tables: Any,
        page_size: int,
        *,
        device: Any = None,
    ) -> PagedBlockDiagonalGappyKeysMask:
        queries, keys = _gappy(
            q_seqlen, kv_seqstarts, kv_seqlen, True, device or block_tables.device
        )
        room = block_tables.shape[1] * page_size
        if max(keys.seqlen_py) > room or min(keys.seqstart_py[: len(kv_seqlen)]) < 0:
            raise ValueError(f"kv_seqstarts: a sequence is outside its pages, which hold {room}")
        return cls(queries, keys, block_tables, page_size)


class PagedBlockDiagonalCausalWithOffsetGappyKeysMask(Causal, PagedBlockDiagonalGappyKeysMask):
    pass


VARLEN_BIASES = (
    BlockDiagonalMask,
    BlockDiagonalPaddedKeysMask,
    BlockDiagonalGappyKeysMask,
    PagedBlockDiagonalPaddedKeysMask,
    PagedBlockDiagonalGappyKeysMask,
)
