"""Normalisation, which stays in the input's precision."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional, init

from .._options import require_off
from ._base import Layer


class Normalizing(Layer):
    def add_norm(self, prefix: str, shape: Any, eps: float, kind: str, zero_centered: bool) -> None:
        if kind not in ("LayerNorm", "RMSNorm"):
            raise ValueError(f"normalization: is {kind!r}, but must be 'LayerNorm' or 'RMSNorm'")
        self.eps, self.zero_centered_gamma = eps, zero_centered
        self.add(prefix + "weight", shape, init.zeros_ if zero_centered else init.ones_)
        self.add(prefix + "bias", shape, init.zeros_, kind == "LayerNorm")

    def normalize(self, x: Any, weight: Any, bias: Any) -> Any:
        dtype = torch.promote_types(x.dtype, weight.dtype)
        gain = weight.to(dtype) + 1 if self.zero_centered_gamma else weight.to(dtype)
        if bias is None:
            return functional.rms_norm(x.to(dtype), gain.shape, gain, self.eps).to(x.dtype)
        output = functional.layer_norm(x.to(dtype), gain.shape, gain, bias.to(dtype), self.eps)
        return output.to(x.dtype)


class _Norm(Normalizing):
    kind: str

    def __init__(
        self,
        normalized_shape: Any = None,
        eps: float = 1e-5,
        sequence_parallel: bool = False,
        params_dtype: Any = None,
        zero_centered_gamma: bool = False,
        hidden_size: int | None = None,
        *,
        device: Any = None,
        dtype: Any = None,
        **more: Any,
    ) -> None:
        require_off(**more)
        super().__init__(params_dtype or dtype, device)
        shape = hidden_size if normalized_shape is None else normalized_shape
        if shape is None:
            raise TypeError("normalized_shape: is needed")
        self.add_norm("", shape, eps, self.kind, zero_centered_gamma)
        self.normalized_shape = tuple(self.weight.shape)

    def forward(self, inp: Any) -> Any:
        return self.normalize(inp, self.weight, self.bias)


class LayerNorm(_Norm):
    kind = "LayerNorm"


class RMSNorm(_Norm):
    kind = "RMSNorm"
