"""Attention on batches, packed sequences and pages, and the merger of its results."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from . import _attention_problem as passes
from . import _merge_problem as merge_passes
from ._arguments import parse_seed, real, whole
from ._arrays import Array, as_scale, kind_of
from ._attention_problem import ALIGNMENTS, Options
from ._layout import Sizes
from ._modes import autocast, is_traced


def _window(window: Any) -> tuple[Sizes | None, Sizes | None]:
    if not isinstance(window, Sequence) or len(window) != 2:
        raise TypeError(f"window: {window!r} is not a pair, (left, right)")
    left, right = (None if side is None else (whole(side, "window"),) for side in window)
    if any(side and side[0] < 0 for side in (left, right)):
        raise ValueError(f"window: {window!r} has a negative side; None leaves a side unbounded")
    return left, right


def attend(
    arrays: dict[str, Any],
    options: Options,
    seed: int | None = None,
    return_lse: bool = False,
    order: Sizes | None = None,
    traced: bool = False,
) -> Any:
    q = arrays["q"]
    if traced:
        from . import ops

        outputs = ops.attention.attend(arrays, options, parse_seed(seed), order)
        return outputs if return_lse else outputs[0]
    kind = kind_of(q, "q")
    if options.dropout_p > 0:
        arrays["seed"] = kind.seed(parse_seed(seed), q)
    if kind.needs_gradient(arrays.values()) and "block_table" not in arrays:
        from . import _attention_autograd

        outputs = _attention_autograd.attend(arrays, options, order)
    else:
        outputs = passes.forward(arrays, options, bool(return_lse), order)
    return tuple(outputs) if return_lse else outputs[0]


def parse_options(
    arrays: dict[str, Any],
    /,
    *,
    bias: Any = None,
    causal: bool = False,
    window: Any = None,
    align: str = "bottom_right",
    sink_tokens: int = 0,
    sink_logits: Any = None,
    softcap: float | None = None,
    alibi_slopes: Any = None,
    dropout_p: float = 0.0,
    scale: float | None = None,
    kv_lengths: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    **unknown: Any,
) -> Options:
    """Adds those that are arrays to `arrays`, and gives the others."""
    if unknown:
        raise TypeError(f"{next(iter(unknown))}: is not an option of attention")
    if not isinstance(align, str) or align not in ALIGNMENTS:
        raise ValueError(f"align: {align!r} is neither 'bottom_right' nor 'top_left'")
    if not (bias is sink_logits is alibi_slopes is kv_lengths is k_scale is v_scale is None):
        more = {"bias": bias, "sink_logits": sink_logits}
        more.update({"alibi_slopes": alibi_slopes, "kv_lengths": kv_lengths})
        more["k_scale"] = as_scale(k_scale, arrays["q"])
        more["v_scale"] = as_scale(v_scale, arrays["q"])
        arrays.update({name: array for name, array in more.items() if array is not None})
    return Options(
        bool(causal),
        ALIGNMENTS[align],
        None if scale is None else real(scale, "scale"),
        real(dropout_p, "dropout_p") if dropout_p else 0.0,
        real(softcap, "softcap") if softcap else 0.0,
        *((None, None) if window is None else _window(window)),
        whole(sink_tokens, "sink_tokens") if sink_tokens else 0,
        0 if max_seqlen_q is None else whole(max_seqlen_q, "max_seqlen_q"),
        0 if max_seqlen_k is None else whole(max_seqlen_k, "max_seqlen_k"),
    )


def _cast_and_attend(arrays: dict[str, Any], options: Options, seed: Any, return_lse: bool) -> Any:
    if "block_table" not in arrays:  # Casting a whole cache would cost more than the call.
        arrays["q"], arrays["k"], arrays["v"] = autocast(arrays["q"], arrays["k"], arrays["v"])
    return attend(
        arrays, options, seed, return_lse, traced=is_traced(arrays["q"], *arrays.values())
    )


def _attend_with_options(
    arrays: dict[str, Any], /, *, seed: int | None = None, return_lse: bool = False, **given: Any
) -> Any:
    return _cast_and_attend(arrays, parse_options(arrays, **given), seed, return_lse)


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
    a boolean one is true where a key is visible. `window` counts the keys on each side of the
    diagonal, and `align` says which corner of the scores that runs through. With `return_lse`, the
    result is (output, float32 [B, H, Sq]). A query that sees no key gives zeros, and an LSE of
    -inf. q, k, v, `bias` and `sink_logits` have gradients. docs/attention.md defines each option.

    k and v may be FP8, with no backward pass. `k_scale` and `v_scale` then multiply them.
    """
    arrays = {"q": q, "k": k, "v": v}
    options = parse_options(
        arrays,
        bias=bias,
        causal=causal,
        window=window,
        align=align,
        sink_tokens=sink_tokens,
        sink_logits=sink_logits,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        dropout_p=dropout_p,
        scale=scale,
        kv_lengths=kv_lengths,
        k_scale=k_scale,
        v_scale=v_scale,
    )
    return _cast_and_attend(arrays, options, seed, return_lse)


def attention_varlen(
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens_q: Array,
    cu_seqlens_k: Array,
    *,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    **options: Any,
) -> Any:
    """`attention` on sequences that are packed end to end, in [tokens, heads, width] arrays.

    Sequence n is rows cu_seqlens[n] up to cu_seqlens[n + 1]. The LSE is [heads, tokens].
    """
    arrays = {"q": q, "k": k, "v": v, "cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    return _attend_with_options(
        arrays, max_seqlen_q=max_seqlen_q, max_seqlen_k=max_seqlen_k, **options
    )


def attention_paged(
    q: Array,
    k_pages: Array,
    v_pages: Array,
    block_table: Array,
    kv_lengths: Array,
    *,
    cu_seqlens_q: Array | None = None,
    **options: Any,
) -> Any:
    """`attention` on a cache of [pages, page size, Hkv, D] arrays. It has no backward pass.

    Key t of sequence n is in page block_table[n, t // page size]. `kv_lengths` includes the new
    tokens. q is [batch, sequence, heads, width] or, with `cu_seqlens_q`, packed.
    """
    arrays = {"q": q, "k": k_pages, "v": v_pages}
    arrays.update({"block_table": block_table, "kv_lengths": kv_lengths})
    if cu_seqlens_q is not None:
        arrays["cu_seqlens_q"] = cu_seqlens_q
    return _attend_with_options(arrays, **options)


def attention_backward(
    output_gradient: Array,
    output: Array,
    lse: Array,
    q: Array,
    k: Array,
    v: Array,
    *,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k: Array | None = None,
    seed: int | None = None,
    **options: Any,
) -> tuple[Array, Array, Array]:
    """The gradients of q, k and v, without autograd. With offsets, the arrays are packed.

    `output` and `lse` may be merged ones, over more keys than these; q's gradient is then the share
    of these keys. Dropout needs the forward pass's `seed`.
    """
    arrays = {"q": q, "k": k, "v": v, "output": output, "lse": lse}
    arrays["output_gradient"] = output_gradient
    offsets = {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    arrays.update({name: array for name, array in offsets.items() if array is not None})
    parsed = parse_options(arrays, **options)
    if parsed.dropout_p > 0:
        if seed is None:
            raise ValueError("seed: dropout needs that of the forward pass")
        arrays["seed"] = kind_of(q, "q").seed(parse_seed(seed), q)
    of_q, of_k, of_v = passes.backward(arrays, parsed, ("q", "k", "v"))
    return of_q, of_k, of_v


def _stacked(parts: Any, name: str) -> Any:
    if not isinstance(parts, (list, tuple)):
        return parts
    if not parts:
        raise ValueError(f"{name}: is empty, but needs at least one part")
    if is_traced(*parts):
        return sys.modules["torch"].stack(parts)
    kind, first = kind_of(parts[0], name), parts[0]
    for i, part in enumerate(parts):
        if not isinstance(part, kind.array_type) or part.dtype != first.dtype:
            raise TypeError(f"{name}: part {i} is not an array of the first one's kind and dtype")
        if part.shape != first.shape or kind.gpu(part) != kind.gpu(first):
            raise ValueError(f"{name}: part {i} differs from the first in shape or device")
    return kind.library.stack(parts)


def merge_attention(
    outs: Sequence[Array] | Array, lses: Sequence[Array] | Array
) -> tuple[Array, Array]:
    """The (output, LSE) over all keys, from those over disjoint sets of them.

    Each argument is a list, or an array with the parts along its first axis. A part whose LSE is
    -inf is left out. Give `sink_logits` to one part only.
    """
    arrays = _stacked(outs, "outs"), _stacked(lses, "lses")
    if is_traced(*arrays):
        from . import ops

        output, lse = ops.attention.merge(*arrays)
    elif kind_of(arrays[0], "outs").needs_gradient(arrays):
        from . import _attention_autograd

        output, lse = _attention_autograd.merge(*arrays)
    else:
        output, lse = merge_passes.forward(*arrays)
    return output, lse
