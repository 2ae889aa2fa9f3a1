"""The cases of attention. Shapes are [batch, sequence, heads, width]."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import tilewave as tw
from case import Call, Calls, Case, random_tensors, shape_text, total_bytes

_PAGE_SIZE = 16


def _peer(q: Any, k: Any, v: Any, **options: Any) -> Any:
    return functional.scaled_dot_product_attention(q, k, v, **options).transpose(1, 2)


def _peer_layouts(qkv: Sequence[Any]) -> list[list[Any]]:
    views = [tensor.transpose(1, 2) for tensor in qkv]
    return [views, [view.contiguous() for view in views]]


def _peers(qkv: Sequence[Any], **options: Any) -> list[Call]:
    return [partial(_peer, *tensors, **options) for tensors in _peer_layouts(qkv)]


def attention(shape: tuple[int, ...], causal: bool = False) -> Case:
    def make(dtype: Any) -> Calls:
        qkv = random_tensors(dtype, shape, shape, shape)
        ours = partial(tw.attention, *qkv, causal=causal)
        return Calls({"": ours}, _peers(qkv, is_causal=causal), total_bytes(*qkv))

    return Case(f"{'causal ' if causal else ''}attention {shape_text(shape)}", make)


def training(shape: tuple[int, ...]) -> Case:
    def make(dtype: Any) -> Calls:
        *qkv, arriving = random_tensors(dtype, shape, shape, shape, shape)

        def ours(leaves: list[Any]) -> Any:
            return torch.autograd.grad(tw.attention(*leaves, causal=True), leaves, arriving)

        def peer(leaves: list[Any]) -> Any:
            found = torch.autograd.grad(_peer(*leaves, is_causal=True), leaves, arriving)
            return tuple(gradient.transpose(1, 2) for gradient in found)

        first, *others = (
            [tensor.detach().requires_grad_() for tensor in tensors]
            for tensors in (qkv, *_peer_layouts(qkv))
        )
        peers: list[Call] = [partial(peer, leaves) for leaves in others]
        return Calls({"": partial(ours, first)}, peers, total_bytes(*qkv, arriving))

    return Case(f"causal attention {shape_text(shape)}, forward and backward", make)


def sliding_window(shape: tuple[int, ...], keys: int) -> Case:
    def make(dtype: Any) -> Calls:
        qkv = random_tensors(dtype, shape, shape, shape)
        band = torch.ones(shape[1], shape[1], dtype=torch.bool).tril().triu(1 - keys)
        additive = torch.zeros(band.shape, dtype=dtype).masked_fill(~band, -torch.inf)
        ours = partial(tw.attention, *qkv, window=(keys - 1, 0))
        return Calls({"": ours}, _peers(qkv, attn_mask=additive), total_bytes(*qkv))

    return Case(f"attention {shape_text(shape)}, window of {keys}", make)


def decode(keys: int, heads: int, kv_heads: int, width: int) -> Case:
    def make(dtype: Any) -> Calls:
        cache = (1, keys, kv_heads, width)
        q, k, v = random_tensors(dtype, (1, 1, heads, width), cache, cache)
        table = torch.randperm(keys // _PAGE_SIZE)
        k_pages, v_pages = (
            x.view(-1, _PAGE_SIZE, kv_heads, width)[table.argsort()] for x in (k, v)
        )
        ours: dict[str, Call] = {
            "contiguous": partial(tw.attention, q, k, v),
            "paged": partial(
                tw.attention_paged, q, k_pages, v_pages, table[None], torch.tensor([keys])
            ),
        }
        return Calls(ours, _peers((q, k, v), enable_gqa=True), total_bytes(q, k, v))

    return Case(f"decode {keys} keys, {heads} heads over {kv_heads}, width {width}", make)
