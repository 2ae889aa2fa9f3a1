"""An attention processor for diffusers: `unet.set_attn_processor(TilewaveAttnProcessor())`."""

from __future__ import annotations

from typing import Any

from ._attention import attention


def _heads(projected: Any, width: int, norm: Any) -> Any:
    """[batch, tokens, heads, width]. A norm is given the heads first, as diffusers gives them."""
    heads = projected.unflatten(-1, (-1, width))
    return heads if norm is None else norm(heads.transpose(1, 2)).transpose(1, 2)


def _attend(layer: Any, tokens: Any, context: Any, mask: Any) -> Any:
    if layer.group_norm is not None:
        tokens = layer.group_norm(tokens.mT).mT
    if context is None:
        context = tokens
    elif layer.norm_cross is not None:
        context = layer.norm_encoder_hidden_states(context)
    if mask is not None:
        batch, keys, _ = context.shape
        mask = layer.prepare_attention_mask(mask, keys, batch)
        mask = mask.reshape(batch, layer.heads, -1, mask.shape[-1])

    queries = layer.to_q(tokens)
    width = queries.shape[-1] // layer.heads
    q = _heads(queries, width, layer.norm_q)
    k = _heads(layer.to_k(context), width, layer.norm_k)
    v = _heads(layer.to_v(context), width, None)
    # A norm may have widened q and k.
    output = attention(q.to(v.dtype), k.to(v.dtype), v, bias=mask, scale=layer.scale).flatten(2)
    for step in layer.to_out:
        output = step(output)
    return output


class TilewaveAttnProcessor:
    """Serves the self-attention and cross-attention of UNets and VAEs."""

    def __call__(
        self,
        attn: Any,
        hidden_states: Any,
        encoder_hidden_states: Any = None,
        attention_mask: Any = None,
        temb: Any = None,
    ) -> Any:
        if not hasattr(attn, "spatial_norm") or attn.added_kv_proj_dim is not None:
            raise ValueError(
                f"attn: this {type(attn).__name__} needs a processor of its own kind; "
                "keep that one, and call tilewave.enable()"
            )
        states = hidden_states
        if attn.spatial_norm is not None:
            states = attn.spatial_norm(states, temb)
        if states.ndim == 4:
            pixels = _attend(attn, states.flatten(2).mT, encoder_hidden_states, attention_mask)
            output = pixels.mT.unflatten(2, states.shape[2:])
        else:
            output = _attend(attn, states, encoder_hidden_states, attention_mask)
        if attn.residual_connection:
            output = output + hidden_states
        return output / attn.rescale_output_factor
