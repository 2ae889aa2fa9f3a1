"""A transformer's block: self-attention and an MLP, each after a normalisation."""

from __future__ import annotations

from typing import Any

import torch

import tilewave as tw

from .._options import require_off
from ._layers import LayerNormLinear, LayerNormMLP, Linear

_MASKS = ("no_mask", "causal", "padding", "padding_causal", "arbitrary")


class TransformerLayer(torch.nn.Module):
    def __init__(
        self,
        hidden_size: int,
        ffn_hidden_size: int,
        num_attention_heads: int,
        num_gqa_groups: int | None = None,
        layernorm_epsilon: float = 1e-5,
        hidden_dropout: float = 0.1,
        attention_dropout: float = 0.1,
        init_method: Any = None,
        output_layer_init_method: Any = None,
        *,
        kv_channels: int | None = None,
        self_attn_mask_type: str = "causal",
        layer_type: str = "encoder",
        attn_input_format: str = "sbhd",
        activation: str = "gelu",
        normalization: str = "LayerNorm",
        zero_centered_gamma: bool = False,
        bias: bool = True,
        params_dtype: Any = None,
        device: Any = None,
        **more: Any,
    ) -> None:
        require_off(
            layer_type=layer_type != "encoder",
            attn_input_format=attn_input_format not in ("sbhd", "bshd"),
            self_attn_mask_type=self_attn_mask_type not in _MASKS,
            **more,
        )
        super().__init__()
        self.mask_type, self.is_sequence_first = self_attn_mask_type, attn_input_format == "sbhd"
        self.hidden_dropout, self.attention_dropout = (
            torch.nn.Dropout(hidden_dropout),
            attention_dropout,
        )
        self.width = kv_channels or hidden_size // num_attention_heads
        self.heads = (num_attention_heads, *[num_gqa_groups or num_attention_heads] * 2)
        sizes = [heads * self.width for heads in self.heads]
        common: dict[str, Any] = {"bias": bias, "params_dtype": params_dtype, "device": device}
        normed: dict[str, Any] = common | {"eps": layernorm_epsilon, "normalization": normalization}
        normed |= {"zero_centered_gamma": zero_centered_gamma, "init_method": init_method}
        split = dict(zip(("query", "key", "value"), sizes, strict=True))
        self.self_attention = torch.nn.ModuleDict(
            {
                "layernorm_qkv": LayerNormLinear(
                    hidden_size, sum(sizes), parameters_split=split, **normed
                ),
                "proj": Linear(
                    sizes[0], hidden_size, init_method=output_layer_init_method, **common
                ),
            }
        )
        self.layernorm_mlp = LayerNormMLP(
            hidden_size,
            ffn_hidden_size,
            activation=activation,
            output_layer_init_method=output_layer_init_method,
            **normed,
        )

    def forward(
        self,
        hidden_states: Any,
        attention_mask: Any = None,
        self_attn_mask_type: str | None = None,
        *,
        is_first_microbatch: bool | None = None,
        **more: Any,
    ) -> Any:
        """`attention_mask` is true where a key is hidden. Only some mask types read it."""
        mask_type = self_attn_mask_type or self.mask_type
        require_off(self_attn_mask_type=mask_type not in _MASKS, **more)
        is_masked = attention_mask is not None and mask_type not in ("no_mask", "causal")
        x = hidden_states.transpose(0, 1) if self.is_sequence_first else hidden_states
        heads = self.self_attention.layernorm_qkv(x).unflatten(-1, (-1, self.width))
        attended = tw.attention(
            *heads.split(self.heads, -2),
            bias=~attention_mask if is_masked else None,
            causal="causal" in mask_type,
            dropout_p=self.attention_dropout if self.training else 0.0,
        )
        x = x + self.hidden_dropout(self.self_attention.proj(attended.flatten(-2)))
        x = x + self.hidden_dropout(self.layernorm_mlp(x))
        return x.transpose(0, 1).contiguous() if self.is_sequence_first else x
