"""The operators of attention, its merger and its cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .. import _append, _sdpa
from .. import _attention_problem as passes
from .. import _merge_problem as merge_passes
from .._arrays import layout_of, seed_tensor
from .._attention_problem import GRADIENTS, Options, lse_sizes
from .._layout import Layout, Sizes
from ._define import define, empty, packed_like

# Those with a gradient come first, in the order of GRADIENTS.
_INPUTS = (
    *GRADIENTS,
    *("alibi_slopes", "cu_seqlens_q", "cu_seqlens_k", "kv_lengths", "block_table", "seed"),
    *("k_scale", "v_scale"),
)
_ARGUMENTS = (
    "Tensor q, Tensor k, Tensor v, "
    + "".join(f"Tensor? {name}, " for name in _INPUTS[3:])
    + "bool causal, int align, float? scale, float dropout_p, float softcap, SymInt[]? window_left,"
    " SymInt[]? window_right, SymInt sink_tokens, SymInt max_seqlen_q, SymInt max_seqlen_k"
)


def _parse(arguments: Sequence[Any]) -> tuple[dict[str, Any], Options]:
    inputs, options = arguments[: len(_INPUTS)], arguments[len(_INPUTS) :]
    arrays = {name: a for name, a in zip(_INPUTS, inputs, strict=True) if a is not None}
    return arrays, Options._make(tuple(o) if isinstance(o, list) else o for o in options)


def _forward(*arguments: Any) -> Any:
    *rest, order = arguments
    return tuple(passes.forward(*_parse(rest), True, order and tuple(order)))


def _fake_forward(q: Any, k: Any, v: Any, *rest: Any) -> Any:
    sizes = (*q.shape[:-1], v.shape[-1])
    output = empty(Layout.dense(layout_of(q).dtype, sizes, rest[-1]), q)
    return output, q.new_empty(lse_sizes(sizes), dtype=torch.float32)


def _names(wanted: Sequence[bool]) -> tuple[str, ...]:
    return tuple(name for name, is_wanted in zip(GRADIENTS, wanted, strict=True) if is_wanted)


def _backward(of_output: Any, of_lse: Any, output: Any, lse: Any, wanted: Any, *rest: Any) -> Any:
    arrays, options = _parse(rest)
    arrays |= {"output": output, "lse": lse, "output_gradient": of_output, "lse_gradient": of_lse}
    return passes.backward(arrays, options, _names(wanted))


def _fake_backward(*arguments: Any) -> Any:
    arrays, _ = _parse(arguments[5:])
    return [packed_like(arrays[name]) for name in _names(arguments[4])]


attention = define(
    "attention", f"({_ARGUMENTS}, int[]? order) -> (Tensor, Tensor)", _forward, _fake_forward
)
attention_backward = define(
    "attention_backward",
    "(Tensor of_output, Tensor of_lse, Tensor output, Tensor lse, bool[] wanted, "
    f"{_ARGUMENTS}) -> Tensor[]",
    _backward,
    _fake_backward,
)


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    passes.require_gradients(_parse(inputs[:-1])[0])
    ctx.options = inputs[len(_INPUTS) : -1]
    ctx.save_for_backward(*output, *inputs[: len(_INPUTS)])


def _differentiate(ctx: Any, of_output: Any, of_lse: Any) -> tuple[Any, ...]:
    output, lse, *inputs = ctx.saved_tensors
    wanted = (True, True, True, *ctx.needs_input_grad[3 : len(GRADIENTS)])
    found = iter(attention_backward(of_output, of_lse, output, lse, wanted, *inputs, *ctx.options))
    unused = [None] * (len(ctx.needs_input_grad) - len(wanted))
    return *(next(found) if is_wanted else None for is_wanted in wanted), *unused


attention.register_autograd(_differentiate, setup_context=_remember)


def attend(arrays: dict[str, Any], options: Options, seed: int | None, order: Sizes | None) -> Any:
    if options.dropout_p > 0:
        arrays["seed"] = seed_tensor(torch, seed, arrays["q"])
    return attention(*[arrays.get(name) for name in _INPUTS], *options, order)


# torch.compile cannot follow the sorting of symbolic strides, so this operator hides it. Having no
# kernel of its own, it is then replaced by the views and the operator that it calls.
_library = torch.library.Library("tilewave", "FRAGMENT")
_library.define(
    "scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask,"
    " float dropout_p, bool is_causal, float? scale, bool enable_gqa) -> Tensor"
)
_library.impl("scaled_dot_product_attention", _sdpa.decomposed, "CompositeImplicitAutograd")
scaled_dot_product_attention = torch.ops.tilewave.scaled_dot_product_attention.default


def _fake_merge(outs: Any, lses: Any) -> Any:
    return outs.new_empty(outs.shape[1:]), lses.new_empty(lses.shape[1:])


merge = define(
    "merge_attention",
    "(Tensor outs, Tensor lses) -> (Tensor, Tensor)",
    lambda outs, lses: tuple(merge_passes.forward(outs, lses)),
    _fake_merge,
)
merge_backward = define(
    "merge_attention_backward",
    "(Tensor outs, Tensor lses, Tensor of_output, Tensor of_lse) -> (Tensor, Tensor)",
    lambda *tensors: tuple(merge_passes.backward(*tensors)),
    lambda outs, lses, *_: (packed_like(outs), packed_like(lses)),
)
merge.register_autograd(
    lambda ctx, *gradients: merge_backward(*ctx.saved_tensors, *gradients),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def _append_kv(k: Any, *rest: Any) -> Any:
    """An operator that writes its arguments cannot return None or a list."""
    outputs = _append.write(k, *rest)
    return outputs[0] if outputs else k.new_empty(0)


def _fake_append_kv(k: Any, *rest: Any) -> Any:
    q = rest[-4]
    return k.new_empty(0) if q is None else packed_like(q)


append_kv = define(
    "append_kv",
    "(Tensor k, Tensor v, Tensor(a!) k_pages, Tensor(b!) v_pages, Tensor kv_lengths,"
    " Tensor? block_table, Tensor? cu_seqlens, Tensor? rotary_cos, Tensor? rotary_sin, Tensor? q,"
    " Tensor? k_scale, Tensor? v_scale, bool rotary_interleaved) -> Tensor",
    _append_kv,
    _fake_append_kv,
    mutates=("k_pages", "v_pages"),
)
