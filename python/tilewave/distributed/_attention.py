"""Attention on a sequence that is split across ranks: its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .. import _attention_problem as passes
from .._arguments import parse_seed
from .._arrays import kind_of
from .._attention import parse_options
from .._modes import autocast
from .._state import untraced
from ._attention_autograd import Arrays, Ring, RingAttention
from ._blocks import Chunks, Mask
from ._grid import end_to_end, zigzag
from ._ranks import Ranks, describe_tensor, uncompiled
from ._ring import rounds_of_heads, steps_for

_TOP_LEFT = passes.ALIGNMENTS["top_left"]


def _chunks(lengths: Sequence[int], interleaved: bool) -> Sequence[Chunks]:
    return zigzag(lengths) if interleaved else [[each] for each in end_to_end(lengths)]


def _with_four_axes(bias: Any) -> Any:
    return bias[(None,) * (4 - bias.dim())]


def _require_supported(arrays: Arrays, options: passes.Options) -> None:
    q, k, v = arrays["q"], arrays["k"], arrays["v"]
    for name in ("q", "k", "v"):
        if arrays[name] is None or arrays[name].dim() != 4:
            raise ValueError(f"{name}: must have the axes batch, sequence, heads and width")
    if k.dtype != q.dtype or "k_scale" in arrays or "v_scale" in arrays:
        raise TypeError(f"k: must be of q's type, {q.dtype}; a split cache cannot be FP8 or scaled")
    if v.shape[1] != k.shape[1]:
        raise ValueError(f"v: has {v.shape[1]} tokens, but k has {k.shape[1]}")
    if "bias" in arrays and "alibi_slopes" in arrays:
        raise ValueError("alibi_slopes: cannot go with a bias here; add them to it")
    has_sides = options.causal or options.window_left or options.window_right
    if (
        "kv_lengths" in arrays
        and options.align != _TOP_LEFT
        and (has_sides or "alibi_slopes" in arrays)
    ):
        raise ValueError(
            "kv_lengths: would give each sequence its own diagonal; use align='top_left'"
        )
    if torch.is_grad_enabled():
        passes.require_gradients(arrays)

    # The library checks the rest, on no tokens.
    trial = {name: each.detach() for name, each in arrays.items()}
    trial |= {name: trial[name][:, :0] for name in ("q", "k", "v")}
    if "kv_lengths" in trial:
        trial["kv_lengths"] = torch.zeros_like(trial["kv_lengths"])
    if "bias" in trial:
        trial["bias"] = _with_four_axes(trial["bias"])[..., :0, :0]
    if options.dropout_p > 0:
        trial["seed"] = kind_of(q, "q").seed(0, q)
    with untraced():
        passes.forward(trial, options, False, None)


def _require_bias_fits(shapes: Sequence[Any], queries: Sequence[int], keys: int) -> None:
    for rank, (shape, rows) in enumerate(zip(shapes, queries, strict=True)):
        if shape and (shape[2] not in (1, rows) or shape[3] not in (1, keys)):
            raise ValueError(
                f"bias: on rank {rank}, shape {shape} does not broadcast to that rank's {rows} "
                f"queries and all {keys} keys"
            )


@uncompiled
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    group: Any = None,
    interleaved: bool = False,
    seed: int | None = None,
    return_lse: bool = False,
    **options: Any,
) -> Any:
    """This rank's rows of tilewave.attention on the ranks' slices together.

    The ranks hold consecutive slices of the sequence or, if `interleaved`, two chunks each, as
    `shard` deals them. Masks count positions in the whole sequence. `bias` has this rank's queries
    and all keys. The gradient of `sink_logits` is summed across the group.
    """
    ranks = Ranks(group)
    arrays = dict(zip("qkv", autocast(q, k, v), strict=True))

    def describe() -> tuple[dict[str, object], Any]:
        parsed = parse_options(arrays, **options)
        tensors = {
            name: describe_tensor(
                arrays.get(name), name, split=[1] if name in ("q", "k", "v") else []
            )
            for name in ("q", "k", "v", "sink_logits", "alibi_slopes", "kv_lengths")
        }
        tensors["bias"] = describe_tensor(arrays.get("bias"), "bias", split=range(4))
        _require_supported(arrays, parsed)
        parse_seed(seed)
        common = {"function": "attention", **tensors, "interleaved": bool(interleaved)}
        bias = _with_four_axes(arrays["bias"]).shape if "bias" in arrays else None
        return common | parsed._asdict(), (q.shape[1], k.shape[1], bias)

    queries, keys, bias_shapes = zip(*ranks.agree(describe), strict=True)
    _require_bias_fits(bias_shapes, queries, sum(keys))
    given, q = parse_options(arrays, **options), arrays["q"]
    diagonal = 0 if given.align == _TOP_LEFT else sum(keys) - sum(queries)
    left, right = (side[0] if side else None for side in (given.window_left, given.window_right))
    mask = Mask.of(diagonal, left, 0 if given.causal else right, given.sink_tokens)

    constants: Arrays = {
        name: arrays[name] for name in ("alibi_slopes", "kv_lengths") if name in arrays
    }
    by_position = bool(constants) or "bias" in arrays
    chunks = _chunks(queries, interleaved), _chunks(keys, interleaved)
    if "alibi_slopes" in constants:
        constants["alibi_slopes"] = constants["alibi_slopes"].expand(len(q), q.shape[2])
    if given.dropout_p > 0:
        constants["seed"] = kind_of(q, "q").seed(parse_seed(seed), q)
    ring = Ring(
        ranks,
        rounds_of_heads(q, k.shape[2], max(queries)),
        steps_for(ranks.own, *chunks, mask, by_position),
        passes.Options(False, _TOP_LEFT, given.scale, given.dropout_p, given.softcap),
        diagonal,
        constants,
    )
    bias = (
        _with_four_axes(arrays["bias"]).expand(-1, -1, -1, sum(keys)) if "bias" in arrays else None
    )
    output, lse = RingAttention.apply(
        q, arrays["k"], arrays["v"], bias, arrays.get("sink_logits"), ring
    )
    return (output, lse) if return_lse else output
