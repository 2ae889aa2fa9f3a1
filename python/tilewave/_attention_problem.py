"""Attention's forward and backward passes, as calls of the library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ._dispatch import Problem, dispatch
from ._layout import (
    FLOATS,
    INTEGERS,
    Layout,
    Sizes,
    require_cache_types,
    require_dtype,
    require_one_float_type,
)
from ._native import ATTENTION, BACKWARD

ALIGNMENTS = {"bottom_right": 0, "top_left": 1}

# The inputs that have a gradient, and its field.
GRADIENTS = {
    "q": "q_gradient",
    "k": "k_gradient",
    "v": "v_gradient",
    "bias": "bias_gradient",
    "sink_logits": "sink_gradient",
}
_TYPES = {
    "bias": (*FLOATS, "bool"),
    "sink_logits": FLOATS,
    "alibi_slopes": FLOATS,
    **dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k", "kv_lengths", "block_table"), INTEGERS),
}

# By the names of the data struct's fields, and starting with q, k and v. In place of `bias` there
# may be `bias_by_distance`, of shape [B, H, 1, 1], whose entry for query i and key j lies i - j
# elements further on. No tensor of PyTorch's has that negative stride.
Arrays = Mapping[str, Any]


class Options(NamedTuple):
    """As the problem struct has them."""

    causal: bool = False
    align: int = 0
    scale: float | None = None
    dropout_p: float = 0.0
    softcap: float = 0.0
    window_left: Sizes | None = None
    window_right: Sizes | None = None
    sink_tokens: int = 0
    max_seqlen_q: int = 0
    max_seqlen_k: int = 0


def lse_sizes(output: Sizes) -> Sizes:
    *batch, tokens, heads, _ = output
    return (*batch, heads, tokens)


def require_gradients(arrays: Arrays) -> None:
    """Raises if a backward pass could not give what these arrays require."""
    if getattr(arrays.get("alibi_slopes"), "requires_grad", False):
        raise NotImplementedError("alibi_slopes: has no gradient; detach it, or use it in a bias")
    if "block_table" in arrays:
        raise NotImplementedError("block_table: paged attention has no backward pass")


def _fields(names: Sequence[str], layouts: Sequence[Layout], options: Options) -> dict[str, Any]:
    named = dict(zip(names, layouts, strict=True))
    named.pop("seed", None)
    if table := named.pop("bias_by_distance", None):
        scores = (named["q"].sizes[1], named["k"].sizes[1])
        named["bias"] = Layout(table.dtype, table.sizes[:2] + scores, (*table.strides[:2], 1, -1))
    require_cache_types(named, "k", "v", q=named["q"])
    for name, allowed in _TYPES.items():
        require_dtype(named.get(name), allowed, name)
    return named | options._asdict()


def _problem(fields: dict[str, Any], names: Sequence[str], outputs: dict[str, Layout]) -> Problem:
    inputs = [name.removesuffix("_by_distance") for name in names]
    return Problem(fields | outputs, list(outputs.values()), data_names=(*inputs, *outputs))


def _describe_forward(*arguments: Any) -> Problem:
    *layouts, names, options, with_lse, order = arguments
    fields = _fields(names, layouts, options)
    sizes = ATTENTION.output_sizes(fields, fields["q"].rank)
    outputs = {"output": Layout.dense(fields["q"].dtype, sizes, order)}
    if with_lse:
        outputs["lse"] = Layout.dense("float32", lse_sizes(sizes))
    return _problem(fields, names, outputs)


def _describe_backward(*arguments: Any) -> Problem:
    *layouts, names, options, wanted = arguments
    fields = _fields(names, layouts, options)
    require_one_float_type(**{name: fields[name] for name in ("q", "output", "output_gradient")})
    require_dtype(fields["lse"], ("float32",), "lse")
    fields["direction"] = BACKWARD
    outputs = {GRADIENTS[name]: fields[name].packed() for name in wanted}
    return _problem(fields, names, outputs)


def forward(arrays: Arrays, options: Options, with_lse: bool, order: Sizes | None) -> list[Any]:
    """The output, with its axes in `order` in memory, and perhaps the LSE."""
    names = tuple(arrays)
    arguments = (names, options, with_lse, order)
    return dispatch(ATTENTION, _describe_forward, names, arrays.values(), *arguments, optional=0)


def backward(arrays: Arrays, options: Options, wanted: tuple[str, ...]) -> list[Any]:
    """The gradients of the inputs named in `wanted`, which include q, k and v."""
    names = tuple(arrays)
    arguments = (names, options, wanted)
    return dispatch(ATTENTION, _describe_backward, names, arrays.values(), *arguments, optional=0)
