"""A cache of keys and values for transformers, in FP8."""

from __future__ import annotations

from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from ._append import append_kv
from ._layout import FP8
from ._narrow import parse_dtype
from .fp8 import Quantized

# A head's scale is fixed by its first tokens, and leaves room for later ones to be larger. That
# costs no precision, since FP8 has an exponent. The floor is for a prompt of one quiet token.
_HEADROOM, _LEAST_RANGE = 16, 56


def scale_of(states: Any) -> Any:
    """The scales of keys or values that came from an Fp8Cache."""
    if states.itemsize > 1:
        return None
    if not hasattr(states, "tilewave_scale"):
        raise ValueError(
            "past_key_values: this model changes its keys or values after the cache, so they "
            "cannot stay in FP8; use Fp8Cache(config, dequantize=True)"
        )
    return states.tilewave_scale


class _Fp8Layer:
    """Its base class holds the codes as bytes, which every operator of PyTorch can move."""

    def __init__(self, cache: Fp8Cache, **options: Any) -> None:
        super().__init__(**options)
        self.codes, self._config = cache.codes, cache.config
        self.scales: list[Any] = []

    def _find_scale(self, states: Any) -> Any:
        peak = states.abs().float().nan_to_num(0, 0).amax((0, 2, 3))
        return (peak * _HEADROOM).clamp_min(_LEAST_RANGE) / torch.finfo(self.codes).max

    def _for_attention(self, stored: Any, scale: Any, dtype: Any) -> Any:
        codes = stored.view(self.codes)
        if getattr(self._config, "_attn_implementation", None) == "tilewave":
            codes.tilewave_scale = scale
            return codes
        heads = codes.flatten(2).flatten(0, 1)
        each = scale.repeat(len(codes)).unsqueeze(1)
        return Quantized(heads, each, (1, 0)).dequantize(dtype).view(codes.shape)

    def update(self, keys: Any, values: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        new = keys.detach(), values.detach()
        if not self.is_initialized:  # type: ignore[attr-defined]
            self.scales = [self._find_scale(states) for states in new]
        codes = [states.new_empty(states.shape, dtype=self.codes) for states in new]
        k, v, k_pages, v_pages = (tensor.transpose(1, 2) for tensor in (*new, *codes))
        lengths = keys.new_zeros(len(keys), dtype=torch.int32)
        append_kv(
            k.to(v.dtype),
            v,
            k_pages,
            v_pages,
            None,
            lengths,
            k_scale=self.scales[0],
            v_scale=self.scales[1],
        )
        stored = super().update(*(c.view(torch.uint8) for c in codes), *args, **kwargs)  # type: ignore[misc]
        return tuple(map(self._for_attention, stored, self.scales, (keys.dtype, values.dtype)))


class _FullLayer(_Fp8Layer, DynamicLayer):
    pass


class _SlidingLayer(_Fp8Layer, DynamicSlidingWindowLayer):
    pass


class Fp8Cache(DynamicCache):
    """As in `model.generate(..., past_key_values=Fp8Cache(model.config))`.

    With `attn_implementation="tilewave"`, attention reads the FP8 itself. Any other attention, and
    ours under `dequantize`, gets one layer's keys and values widened for the call.
    """

    def __init__(self, config: Any, *, dtype: Any = "e4m3", dequantize: bool = False) -> None:
        super().__init__(config=config)
        self.codes = getattr(torch, parse_dtype(dtype, FP8, "dtype"))
        self.config = None if dequantize else config.get_text_config(decoder=True)
        for index, layer in enumerate(self.layers):
            if type(layer) is DynamicLayer:
                self.layers[index] = _FullLayer(self)
            elif type(layer) is DynamicSlidingWindowLayer:
                self.layers[index] = _SlidingLayer(self, sliding_window=layer.sliding_window)
