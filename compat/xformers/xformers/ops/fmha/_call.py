"""A call in one of xFormers' three layouts, as a call of Tilewave.

The layouts are [B, M, K], [B, M, H, K] and [B, M, G, H, K], where H heads make each of G groups.
"""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import torch

import tilewave

from ._mask import Mask, Packed
from .common import AttentionOpBase


def heads_flat(x: Any) -> Any:
    return x.unsqueeze(2) if x.ndim == 3 else x.flatten(2, -2)


def _check(query: Any, key: Any, value: Any, attn_bias: Any) -> None:
    for name, x in (("query", query), ("key", key), ("value", value)):
        if not isinstance(x, torch.Tensor) or x.ndim != query.ndim or x.ndim not in (3, 4, 5):
            raise ValueError(f"{name}: query, key and value must all have 3, 4 or 5 axes")
        if x.dtype != query.dtype:
            raise ValueError(f"{name}: dtype is {x.dtype}, but query's is {query.dtype}")
        if x.shape[2:-2] != query.shape[2:-2]:
            raise ValueError(f"{name}: has {x.shape[2]} groups, but query has {query.shape[2]}")
        if isinstance(attn_bias, Packed) and len(x) != 1:
            raise ValueError(f"{name}: its batch is {len(x)}, but packed sequences need 1")
    if query.dtype not in AttentionOpBase.SUPPORTED_DTYPES:
        raise NotImplementedError(f"query: no kernel takes {query.dtype}")
    if not (attn_bias is None or isinstance(attn_bias, (torch.Tensor, Mask))):
        raise NotImplementedError(f"attn_bias: no kernel takes a {type(attn_bias).__name__}")


def _flat_bias(bias: Any, query: Any) -> Any:
    if query.ndim == 3 and bias.ndim == 3:
        return bias.unsqueeze(1)
    if query.ndim == 5 and bias.ndim > 2:
        bias = bias[(None,) * (5 - bias.ndim)]
        return bias.expand(-1, *query.shape[2:4], -1, -1).flatten(1, 2)
    return bias


class Call:
    def __init__(self, query: Any, key: Any, value: Any, attn_bias: Any, per_head: bool) -> None:
        """Unless each head needs its own gradient, keys that heads share are read once."""
        _check(query, key, value, attn_bias)
        if not per_head and query.ndim > 3 and key.stride(-2) == 0 and value.stride(-2) == 0:
            key, value = key[..., :1, :], value[..., :1, :]
        self.heads, self.is_packed = query.shape[2:-1], isinstance(attn_bias, Packed)
        self.q, self.k, self.v = map(self.theirs_to_ours, (query, key, value))
        options = {"bias": attn_bias}
        if isinstance(attn_bias, Mask):
            self.k, self.v, options = attn_bias._native(self.k, self.v)
        if options.get("bias") is not None:
            options["bias"] = _flat_bias(options["bias"], query)
        self.options = {
            name: option.to(query.device) if isinstance(option, torch.Tensor) else option
            for name, option in options.items()
        }

    def theirs_to_ours(self, x: Any) -> Any:
        return heads_flat(x)[0] if self.is_packed else heads_flat(x)

    def forward(self, p: float, scale: float | None, with_lse: bool) -> tuple[Any, Any]:
        attend: Any = tilewave.attention_varlen if self.is_packed else tilewave.attention
        if "block_table" in self.options:
            attend = tilewave.attention_paged
        options = {**self.options, "dropout_p": p, "scale": scale, "return_lse": with_lse}
        # xFormers keeps its arguments' type under autocast.
        device = self.q.device.type
        is_casting = torch.is_autocast_enabled(device)
        with torch.autocast(device, enabled=False) if is_casting else nullcontext():
            results = attend(self.q, self.k, self.v, **options)
        output, lse = results if with_lse else (results, None)
        if self.is_packed:
            output, lse = output[None], None if lse is None else lse[None]
        return with_heads(output, lse, self.heads)


def with_heads(output: Any, lse: Any, heads: Any) -> tuple[Any, Any]:
    """Tilewave's results in the caller's layout. With no head axis, the LSE keeps one of size 1."""
    output = output.reshape(*output.shape[:2], *heads, output.shape[-1])
    return output, lse.unflatten(1, heads) if lse is not None and heads else lse


def backward(
    grad: Any, output: Any, lse: Any, inputs: tuple[Any, ...], attn_bias: Any, scale: float | None
) -> tuple[Any, ...]:
    query = inputs[0]
    leaves = [x.detach().requires_grad_() for x in inputs]
    with torch.enable_grad():  # Autograd then undoes the views, such as a slice of the keys.
        call = Call(leaves[0], leaves[1], leaves[2], attn_bias, per_head=True)
    if "block_table" in call.options:
        raise NotImplementedError("attn_bias: paged or overlapping keys have no backward pass")
    lse = lse.flatten(1, -2)[..., : query.shape[1]]  # xFormers may have padded it.
    lse = lse[0] if call.is_packed else lse
    grad, output = (call.theirs_to_ours(x.to(query.dtype)) for x in (grad, output))
    views = call.q, call.k, call.v
    with torch.no_grad():
        found = tilewave.attention_backward(grad, output, lse, *views, scale=scale, **call.options)
    return tuple(torch.autograd.grad(views, leaves, found))
