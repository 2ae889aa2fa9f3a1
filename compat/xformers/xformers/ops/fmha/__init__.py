"""Attention, with the signatures of xFormers. `op` is accepted, and changes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

import tilewave

from . import _call
from .attn_bias import AttentionBias, BlockDiagonalMask, LowerTriangularMask
from .common import AttentionBwOpBase, AttentionFwOpBase, AttentionOp, AttentionOpBase
from .common import kernel_module as _kernel_module

_KERNELS = cutlass, flash, flash3, ck, ck_splitk, triton_splitk = [
    _kernel_module(name)
    for name in ("cutlass", "flash", "flash3", "ck", "ck_splitk", "triton_splitk")
]
ALL_FW_OPS = [module.FwOp for module in _KERNELS]
ALL_BW_OPS = [module.BwOp for module in _KERNELS]

MemoryEfficientAttentionCutlassOp = cutlass.FwOp, cutlass.BwOp
MemoryEfficientAttentionCutlassFwdFlashBwOp = cutlass.FwOp, flash.BwOp
MemoryEfficientAttentionFlashAttentionOp = flash.FwOp, flash.BwOp
MemoryEfficientAttentionCkOp = ck.FwOp, ck.BwOp
MemoryEfficientAttentionSplitKCkOp = ck_splitk.FwOp, ck.BwOp


def _forward(
    inputs: tuple[Any, Any, Any], bias: Any, p: float, scale: Any, dtype: Any, with_lse: bool
) -> tuple[Any, Any]:
    per_head = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)
    output, lse = _call.Call(*inputs, bias, per_head).forward(p, scale, with_lse)
    return output if dtype is None else output.to(dtype), lse


def _refuse_dropout(p: float) -> None:
    if p:
        raise NotImplementedError("p: only memory_efficient_attention can repeat its dropout")


def memory_efficient_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: Any = None,
) -> Any:
    return _forward((query, key, value), attn_bias, p, scale, output_dtype, False)[0]


def memory_efficient_attention_forward(*args: Any, **kwargs: Any) -> Any:
    """As `memory_efficient_attention`, with no gradient."""
    with torch.no_grad():
        return memory_efficient_attention(*args, **kwargs)


def memory_efficient_attention_forward_requires_grad(
    query: Any,
    key: Any,
    value: Any,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: Any = None,
) -> tuple[Any, Any]:
    """The output and the LSE, for `memory_efficient_attention_backward`."""
    _refuse_dropout(p)
    with torch.no_grad():
        return _forward((query, key, value), attn_bias, p, scale, output_dtype, True)


def memory_efficient_attention_partial(
    query: Any,
    key: Any,
    value: Any,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: Any = None,
) -> tuple[Any, Any]:
    """The output and the LSE over some of the keys, for `merge_attentions`."""
    _refuse_dropout(p)
    return _forward((query, key, value), attn_bias, p, scale, output_dtype or torch.float32, True)


def memory_efficient_attention_backward(
    grad: Any,
    output: Any,
    lse: Any,
    query: Any,
    key: Any,
    value: Any,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
) -> tuple[Any, ...]:
    _refuse_dropout(p)
    return _call.backward(grad, output, lse, (query, key, value), attn_bias, scale)


def merge_attentions(
    attn_split: Sequence[Any],
    lse_split: Sequence[Any],
    write_lse: bool = True,
    output_dtype: Any = None,
) -> tuple[Any, Any]:
    if not len(attn_split) or len(attn_split) != len(lse_split):
        raise ValueError(f"lse_split: has {len(lse_split)} parts for {len(attn_split)} outputs")
    outputs = [_call.heads_flat(part) for part in attn_split]
    output, lse = tilewave.merge_attention(outputs, [part.flatten(1, -2) for part in lse_split])
    output, lse = _call.with_heads(output, lse, attn_split[0].shape[2:-1])
    return output if output_dtype is None else output.to(output_dtype), lse if write_lse else None
