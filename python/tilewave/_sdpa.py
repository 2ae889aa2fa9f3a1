"""Attention in PyTorch's form: heads before tokens, and leading axes that broadcast."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from ._arguments import real
from ._arrays import Array, kind_of
from ._attention import attend
from ._attention_problem import ALIGNMENTS, Options
from ._dispatch import Problem, dispatch
from ._layout import FLOATS, ITEM_BYTES, Layout, Sizes, require_dtype, require_one_float_type
from ._modes import autocast, is_traced
from ._native import ATTENTION

_NAMES = ("query", "key", "value", "attn_mask")


class _Broadcast(NamedTuple):
    """Each has the same number of axes, at least four, except `result`, which the caller gets."""

    q: Layout
    k: Layout
    v: Layout
    bias: Layout | None
    output: Layout
    result: Layout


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


def _broadcast(
    query: Layout, key: Layout, value: Layout, mask: Layout | None, enable_gqa: bool
) -> _Broadcast:
    require_one_float_type(query=query, key=key, value=value)
    require_dtype(mask, (*FLOATS, "bool"), "attn_mask")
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
    return _Broadcast(q, k, v, bias, output, output.axes(*range(rank - result_rank, rank)))


_cached_broadcast = lru_cache(maxsize=256)(_broadcast)


def _byte_offset(layout: Layout | None, index: Sizes) -> int:
    if layout is None:
        return 0
    return ITEM_BYTES[layout.dtype] * sum(i * layout.strides[axis] for axis, i in enumerate(index))


def _describe(*arguments: Any) -> Problem:
    *layouts, options, enable_gqa = arguments
    q, k, v, bias, output, result = _cached_broadcast(*layouts, enable_gqa)
    fields: dict[str, Any] = options._asdict()
    for name, layout in {"q": q, "k": k, "v": v, "output": output}.items():
        fields[name] = layout.axes(-4, -2, -3, -1)
    fields["bias"] = bias and bias.axes(-4, -3, -2, -1)
    if q.rank == 4:
        return Problem(fields, [result])
    slices = [
        [_byte_offset(layout, index) for layout in (q, k, v, bias, output)]
        for index in itertools.product(*map(range, q.sizes[:-4]))
    ]
    return Problem(fields, [result], slices)


def _attend_through_views(
    arrays: tuple[Any, ...], options: Options, enable_gqa: bool, traced: bool = False
) -> Any:
    """Autograd sums the gradients of what the views broadcast. The leading axes become one batch,
    so that each sequence has its own dropout."""
    kind = kind_of(arrays[0], "query")
    layouts = [
        None if array is None and name == "attn_mask" else kind.layout(array, name)
        for array, name in zip(arrays, _NAMES, strict=True)
    ]
    # Symbolic sizes cannot be hashed.
    broadcast: Callable[..., _Broadcast] = _broadcast if traced else _cached_broadcast
    shapes = broadcast(*layouts, enable_gqa)
    leading = shapes.q.sizes[:-3]

    def batched(array: Any, last: Sizes) -> Any:
        if array.shape != (*leading, *last):
            array = kind.library.broadcast_to(array, (*leading, *last))
        return array if array.ndim == 4 else array.reshape(math.prod(leading), *last)

    views = {
        name: batched(array, layout.sizes[-3:]).swapaxes(1, 2)
        for name, array, layout in zip("qkv", arrays, shapes[:3], strict=False)
    }
    mask = arrays[3]
    if mask is not None:
        shared = mask.ndim < 4 or len(leading) == 1
        views["bias"] = mask if shared else batched(mask, tuple(mask.shape[-3:]))
    strides = shapes.output.axes(-4, -2, -3, -1).strides
    order = tuple(sorted(range(4), key=lambda axis: -strides[axis]))
    output = attend(views, options, order=order, traced=traced).swapaxes(1, 2)
    return output if output.shape == shapes.result.sizes else output.reshape(shapes.result.sizes)


def options_of(dropout_p: Any, is_causal: Any, scale: Any) -> Options:
    return Options(
        bool(is_causal),
        ALIGNMENTS["top_left"],
        None if scale is None else real(scale, "scale"),
        real(dropout_p, "dropout_p") if dropout_p else 0.0,
    )


def decomposed(*arguments: Any) -> Any:
    """The function below as views and one operator."""
    return _attend_through_views(arguments[:4], options_of(*arguments[4:7]), arguments[7], True)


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
    """As torch.nn.functional.scaled_dot_product_attention. Its dropout draws another mask."""
    arrays, options = (
        (*autocast(query, key, value), attn_mask),
        options_of(dropout_p, is_causal, scale),
    )
    output: Array
    if is_traced(*arrays):
        from . import ops

        flags = options.dropout_p, options.causal, options.scale, bool(enable_gqa)
        output = ops.attention.scaled_dot_product_attention(*arrays, *flags)
    elif options.dropout_p or kind_of(query, "query").needs_gradient(arrays):
        output = _attend_through_views(arrays, options, bool(enable_gqa))
    else:
        output = dispatch(ATTENTION, _describe, _NAMES, arrays, options, bool(enable_gqa))[0]
    return output
