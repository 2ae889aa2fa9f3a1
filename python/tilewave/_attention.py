"""Attention, in Tilewave's own form and in PyTorch's."""

from __future__ import annotations

import itertools
from typing import Any

from ._arrays import Array
from ._dispatch import Problem, dispatch
from ._layout import ITEM_BYTES, Layout, Sizes, require_one_float_type
from ._native import ATTENTION

_ALIGNMENTS = {"bottom_right": 0, "top_left": 1}


def _scale(scale: Any) -> float | None:
    if scale is not None and not hasattr(scale, "__float__"):
        raise TypeError(f"scale: {scale!r} is not a number")
    return None if scale is None else float(scale)


def _refuse(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise NotImplementedError(f"{name}: this version of Tilewave does not support it")


def _describe_attention(
    q: Layout,
    k: Layout,
    v: Layout,
    bias: Layout | None,
    causal: bool,
    align: str,
    scale: float | None,
    return_lse: bool,
) -> Problem:
    require_one_float_type(q=q, k=k, v=v)
    fields: dict[str, Any] = {"q": q, "k": k, "v": v, "bias": bias, "scale": scale}
    fields |= {"causal": causal, "align": _ALIGNMENTS[align]}
    batch, queries, heads, width = ATTENTION.output_sizes(fields, 4)
    outputs = {"output": Layout.dense(q.dtype, (batch, queries, heads, width))}
    if return_lse:
        outputs["lse"] = Layout.dense("float32", (batch, heads, queries))
    return Problem(fields | outputs, list(outputs.values()))


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    bias: Array | None = None,
    causal: bool = False,
    window: tuple[int | None, int | None] | None = None,
    align: str = "bottom_right",
    sink_tokens: int = 0,
    sink_logits: Array | None = None,
    softcap: float | None = None,
    alibi_slopes: Array | None = None,
    dropout_p: float = 0.0,
    seed: int | None = None,
    scale: float | None = None,
    kv_lengths: Array | None = None,
    k_scale: Array | float | None = None,
    v_scale: Array | float | None = None,
    return_lse: bool = False,
) -> Any:
    """softmax(scale * q @ k.T + bias) @ v, on [batch, sequence, heads, width] arrays.

    k and v may have fewer heads than q, and v another width. `bias` broadcasts to [B, H, Sq, Sk];
    a boolean one is true where a key is visible. `align` says which corner of the scores the
    causal diagonal runs through. With `return_lse`, the result is (output, float32 [B, H, Sq]).
    A query that sees no key gives zeros, and an LSE of -inf.

    Windows, sinks, soft-cap, ALiBi, dropout, kv_lengths and cache scales raise
    NotImplementedError.
    """
    del seed  # Only dropout draws random numbers.
    if sink_tokens or dropout_p or softcap:
        _refuse(sink_tokens=sink_tokens or None, dropout_p=dropout_p or None, softcap=softcap)
    if not (window is sink_logits is alibi_slopes is kv_lengths is k_scale is v_scale is None):
        _refuse(window=window, sink_logits=sink_logits, alibi_slopes=alibi_slopes)
        _refuse(kv_lengths=kv_lengths, k_scale=k_scale, v_scale=v_scale)
    if not isinstance(align, str) or align not in _ALIGNMENTS:
        raise ValueError(f"align: {align!r} is neither 'bottom_right' nor 'top_left'")
    options = (bool(causal), align, _scale(scale), bool(return_lse))
    outputs = dispatch(
        ATTENTION, _describe_attention, ("q", "k", "v", "bias"), (q, k, v, bias), *options
    )
    return tuple(outputs) if return_lse else outputs[0]


def _leading_sizes(layouts: list[Layout], enable_gqa: bool) -> tuple[Sizes, int]:
    """The output's batch and head axes, and the number of key heads."""
    query, key, value = leading = [layout.sizes[:-2] for layout in layouts]
    kv_heads = max(key[-1], value[-1]) if min(key[-1], value[-1]) else 0
    if enable_gqa:
        leading = [query, (*key[:-1], 1), (*value[:-1], 1)]
    sizes = tuple(next((n for n in axis if n != 1), 1) for axis in zip(*leading, strict=True))
    if not enable_gqa and kv_heads not in (1, sizes[-1]):
        raise ValueError(f"key: its {kv_heads} heads differ from query's; set enable_gqa=True")
    return sizes, kv_heads


def _describe_sdpa(
    query: Layout,
    key: Layout,
    value: Layout,
    mask: Layout | None,
    causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Problem:
    require_one_float_type(query=query, key=key, value=value)
    named = {"query": query, "key": key, "value": value}
    result_rank = max(layout.rank for layout in named.values())
    rank = max(result_rank, 4)
    for name, layout in named.items():
        if layout.rank < 2:
            raise ValueError(f"{name}: has {layout.rank} axes, but needs at least 2")
        named[name] = layout.broadcast((1,) * (rank - layout.rank) + layout.sizes, name)
    if key.sizes[-1] != query.sizes[-1]:
        raise ValueError(f"key: head width is {key.sizes[-1]}, but query's is {query.sizes[-1]}")
    if value.sizes[-2] != key.sizes[-2]:
        raise ValueError(f"value: length is {value.sizes[-2]}, but key's is {key.sizes[-2]}")

    leading, kv_heads = _leading_sizes(list(named.values()), enable_gqa)
    q = named["query"].broadcast((*leading, *query.sizes[-2:]), "query")
    k = named["key"].broadcast((*leading[:-1], kv_heads, *key.sizes[-2:]), "key")
    v = named["value"].broadcast((*leading[:-1], kv_heads, *value.sizes[-2:]), "value")
    bias = mask and mask.broadcast((*q.sizes[:-1], key.sizes[-2]), "attn_mask")

    # PyTorch's fused kernel lays the output out as the query is; its fallback makes it contiguous.
    fused = result_rank == 4 and q.sizes == query.sizes and value.sizes[-1] == query.sizes[-1]
    fused = fused and all(layout.strides[-1] == 1 for layout in (query, key, value))
    order = (
        sorted(range(4), key=lambda axis: -abs(query.strides[axis]))
        if fused and all(query.strides)
        else None
    )
    output = Layout.dense(q.dtype, (*q.sizes[:-1], value.sizes[-1]), order)

    fields: dict[str, Any] = {"scale": scale, "causal": causal, "align": _ALIGNMENTS["top_left"]}
    for name, layout in {"q": q, "k": k, "v": v, "output": output}.items():
        fields[name] = layout.axes(-4, -2, -3, -1)
    fields["bias"] = bias and bias.axes(-4, -3, -2, -1)
    result = output.axes(*range(rank - result_rank, rank))
    if rank == 4:
        return Problem(fields, [result])
    slices = [
        [_byte_offset(layout, index) for layout in (q, k, v, bias, output)]
        for index in itertools.product(*map(range, leading[:-2]))
    ]
    return Problem(fields, [result], slices)


def _byte_offset(layout: Layout | None, index: Sizes) -> int:
    if layout is None:
        return 0
    return ITEM_BYTES[layout.dtype] * sum(i * layout.strides[axis] for axis, i in enumerate(index))


def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    """As torch.nn.functional.scaled_dot_product_attention, without dropout."""
    if dropout_p:
        _refuse(dropout_p=dropout_p)
    names = ("query", "key", "value", "attn_mask")
    options = (bool(is_causal), _scale(scale), bool(enable_gqa))
    output: Array = dispatch(
        ATTENTION, _describe_sdpa, names, (query, key, value, attn_mask), *options
    )[0]
    return output
