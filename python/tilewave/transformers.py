"""For transformers: `attn_implementation="tilewave"`, which importing `tilewave` registers, and a
cache of FP8."""

from __future__ import annotations

import sys
from typing import Any

import torch
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask
from transformers.modeling_utils import AttentionInterface

from ._attention import attention
from ._transformers_cache import Fp8Cache, scale_of

__all__ = ["Fp8Cache", "attention_forward", "attention_mask"]


def attention_forward(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    sliding_window: int | None = None,
    s_aux: Any = None,
    position_bias: Any = None,
    **_: Any,
) -> tuple[Any, None]:
    """Takes [batch, heads, tokens, width], and gives [batch, tokens, heads, width] and no weights.

    A mask holds causality, padding and the window. Without one, a single query is the last token,
    and several are the first ones.
    """
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    reach = sliding_window - 1 if sliding_window else None
    if attention_mask is not None:
        causal, reach = False, None
    bias = None if attention_mask is None else attention_mask[..., : key.shape[2]]
    if position_bias is not None:
        if bias is not None and bias.dtype is torch.bool:
            bias = torch.where(bias, position_bias, -torch.inf)
        else:
            bias = position_bias if bias is None else bias + position_bias
    # Learned queries may serve a whole batch.
    q = query.expand(key.shape[0], -1, -1, -1) if query.shape[0] == 1 else query
    output = attention(
        q.transpose(1, 2),
        key.transpose(1, 2),
        value.transpose(1, 2),
        bias=bias,
        causal=causal,
        window=None if reach is None else (reach, reach),
        align="bottom_right" if query.shape[2] == 1 else "top_left",
        sink_logits=s_aux,
        softcap=softcap,
        dropout_p=dropout,
        scale=scaling,
        k_scale=scale_of(key),
        v_scale=scale_of(value),
    )
    return output, None


def attention_mask(*args: Any, config: Any = None, **kwargs: Any) -> Any:
    # A model with attention of its own would take a missing mask to mean that nothing is hidden.
    model = sys.modules.get(type(config).__module__.replace(".configuration_", ".modeling_"))
    if ".modeling_" in getattr(model, "__name__", "") and not hasattr(
        model, "ALL_ATTENTION_FUNCTIONS"
    ):
        raise ValueError(
            f"attn_implementation: {config.model_type} models cannot change their attention; "
            "leave it out, and call tilewave.enable()"
        )
    return sdpa_mask(*args, config=config, **kwargs)


AttentionInterface.register("tilewave", attention_forward)
AttentionMaskInterface.register("tilewave", attention_mask)
