"""Writing into a cache of keys and values."""

from __future__ import annotations

from typing import Any

from ._arrays import Array, as_scale, kind_of
from ._dispatch import Problem, dispatch
from ._layout import FLOATS, INTEGERS, require_cache_types, require_dtype
from ._modes import is_traced
from ._native import APPEND_KV

_NAMES = (
    *("k", "v", "k_pages", "v_pages", "kv_lengths", "block_table", "cu_seqlens"),
    *("rotary_cos", "rotary_sin", "q", "k_scale", "v_scale"),
)


def _describe(*arguments: Any) -> Problem:
    *layouts, interleaved = arguments
    fields = dict(zip(_NAMES, layouts, strict=True))
    require_cache_types(fields, "k_pages", "v_pages", **{name: fields[name] for name in "kvq"})
    for name in ("kv_lengths", "block_table", "cu_seqlens"):
        require_dtype(fields[name], INTEGERS, name)
    for name in ("rotary_cos", "rotary_sin"):
        require_dtype(fields[name], FLOATS, name)
    outputs = {"rotated_q": fields["q"].packed()} if fields["q"] else {}
    fields |= outputs | {"rotary_interleaved": interleaved}
    return Problem(fields, list(outputs.values()), data_names=(*_NAMES, *outputs))


def write(*arguments: Any) -> list[Any]:
    *arrays, interleaved = arguments
    kind = kind_of(arrays[0], "k")
    kind.will_write(arrays[2], "k_pages")
    kind.will_write(arrays[3], "v_pages")
    return dispatch(APPEND_KV, _describe, _NAMES, arrays, interleaved, optional=7)


def append_kv(
    k: Array,
    v: Array,
    k_pages: Array,
    v_pages: Array,
    block_table: Array | None,
    kv_lengths: Array,
    *,
    cu_seqlens: Array | None = None,
    q: Array | None = None,
    rotary_cos: Array | None = None,
    rotary_sin: Array | None = None,
    rotary_interleaved: bool = False,
    k_scale: Array | float | None = None,
    v_scale: Array | float | None = None,
) -> Array | None:
    """Writes new tokens' k and v into the pages, after each sequence's `kv_lengths` keys.

    k and v are [batch, sequence, Hkv, D] or, with `cu_seqlens`, packed. With no block table,
    sequence n has page n. `kv_lengths` is only read: add the new tokens to it afterwards.

    Rotary tables are [positions, R], and turn the first 2 R columns of k: in pairs (i, i + R), or
    (2 i, 2 i + 1) if interleaved. If q is given, the result is q turned in the same way.

    Pages of FP8 receive k / k_scale and v / v_scale. A scale is one number, or one for each head.
    """
    cache = (k_pages, v_pages, kv_lengths, block_table)
    rotary, scales = (rotary_cos, rotary_sin, q), (as_scale(k_scale, k), as_scale(v_scale, k))
    arguments = (k, v, *cache, cu_seqlens, *rotary, *scales, bool(rotary_interleaved))
    if is_traced(*arguments):
        from . import ops

        outputs = [ops.attention.append_kv(*arguments)]
    else:
        outputs = write(*arguments)
    return None if q is None else outputs[0]
