"""The linear layers. `is_first_microbatch` only lets Transformer Engine cache, so it is ignored."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch.nn import functional, init

from tilewave import fp8

from .._options import require_off
from ._base import USUAL_START
from ._norms import Normalizing

_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "gelu": partial(functional.gelu, approximate="tanh"),
    "qgelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": functional.relu,
    "srelu": lambda x: functional.relu(x).square(),
    "silu": functional.silu,
}
_GATED = {"geglu": "gelu", "qgeglu": "qgelu", "reglu": "relu", "sreglu": "srelu", "swiglu": "silu"}


def _parts(split: Any, features: int) -> dict[str, int]:
    """The prefix of each part's parameters, and its rows."""
    if split is None:
        return {"": features}
    sizes = split if isinstance(split, Mapping) else dict.fromkeys(split, features // len(split))
    if sum(sizes.values()) != features:
        raise ValueError(f"parameters_split: {split!r} does not make up {features} features")
    return {name.rstrip("_") + "_": size for name, size in sizes.items()}


class _Projecting(Normalizing):
    def add_projection(self, shape: tuple[int, int], split: Any, start: Any, bias: bool) -> None:
        self.out_features, self.in_features = shape
        self.use_bias, self._prefixes = bias, _parts(split, self.out_features)
        for prefix, rows in self._prefixes.items():
            self.add(prefix + "weight", (rows, self.in_features), start or USUAL_START)
            self.add(prefix + "bias", rows, init.zeros_, bias)
        self.fp8 = fp8.Product()

    def _joined(self, name: str) -> Any:
        parts = [getattr(self, prefix + name) for prefix in self._prefixes]
        return parts[0] if len(parts) == 1 or parts[0] is None else torch.cat(parts)

    def finish(self, product: Any, x: Any, weight: Any, bias: Any, normalized: Any = None) -> Any:
        """The last product, and beside it whatever the layer was asked to return too."""
        outputs = [product(x, weight, None if self.return_bias else bias)]
        if self.return_bias:
            outputs.append(outputs[0].new_empty(0) if bias is None else bias.to(outputs[0].dtype))
        if normalized is not None and self.return_layernorm_output:
            outputs.append(normalized)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


class Linear(_Projecting):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        sequence_parallel: bool = False,
        *,
        init_method: Any = None,
        bias: bool = True,
        return_bias: bool = False,
        params_dtype: Any = None,
        parameters_split: Any = None,
        device: Any = None,
        **more: Any,
    ) -> None:
        require_off(**more)
        super().__init__(params_dtype, device)
        self.return_bias = return_bias
        self.add_projection((out_features, in_features), parameters_split, init_method, bias)

    def forward(self, inp: Any, is_first_microbatch: bool | None = None, **more: Any) -> Any:
        require_off(**more)
        return self.finish(self.fp8, inp, self._joined("weight"), self._joined("bias"))


class LayerNormLinear(_Projecting):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        eps: float = 1e-5,
        sequence_parallel: bool = False,
        *,
        init_method: Any = None,
        bias: bool = True,
        normalization: str = "LayerNorm",
        return_bias: bool = False,
        params_dtype: Any = None,
        return_layernorm_output: bool = False,
        parameters_split: Any = None,
        zero_centered_gamma: bool = False,
        device: Any = None,
        **more: Any,
    ) -> None:
        require_off(**more)
        super().__init__(params_dtype, device)
        self.return_bias, self.return_layernorm_output = return_bias, return_layernorm_output
        self.add_norm("layer_norm_", in_features, eps, normalization, zero_centered_gamma)
        self.add_projection((out_features, in_features), parameters_split, init_method, bias)

    def forward(self, inp: Any, is_first_microbatch: bool | None = None, **more: Any) -> Any:
        require_off(**more)
        x = self.normalize(inp, self.layer_norm_weight, self.layer_norm_bias)
        return self.finish(self.fp8, x, self._joined("weight"), self._joined("bias"), x)


class LayerNormMLP(_Projecting):
    def __init__(
        self,
        hidden_size: int,
        ffn_hidden_size: int,
        eps: float = 1e-5,
        sequence_parallel: bool = False,
        return_bias: bool = False,
        *,
        init_method: Any = None,
        bias: bool = True,
        normalization: str = "LayerNorm",
        activation: str = "gelu",
        output_layer_init_method: Any = None,
        params_dtype: Any = None,
        return_layernorm_output: bool = False,
        zero_centered_gamma: bool = False,
        device: Any = None,
        **more: Any,
    ) -> None:
        require_off(**more)
        if activation not in (names := (*_ACTIVATIONS, *_GATED)):
            raise ValueError(
                f"activation: is {activation!r}, but must be one of {', '.join(names)}"
            )
        super().__init__(params_dtype, device)
        self.return_bias, self.return_layernorm_output = return_bias, return_layernorm_output
        self.activation = activation
        self.add_norm("layer_norm_", hidden_size, eps, normalization, zero_centered_gamma)
        inner = ffn_hidden_size * (2 if activation in _GATED else 1)
        self.add("fc1_weight", (inner, hidden_size), init_method or USUAL_START)
        self.add("fc1_bias", inner, init.zeros_, bias)
        self.add(
            "fc2_weight", (hidden_size, ffn_hidden_size), output_layer_init_method or USUAL_START
        )
        self.add("fc2_bias", hidden_size, init.zeros_, bias)
        self.fc1_fp8, self.fc2_fp8 = fp8.Product(), fp8.Product()

    def forward(self, inp: Any, is_first_microbatch: bool | None = None) -> Any:
        x = self.normalize(inp, self.layer_norm_weight, self.layer_norm_bias)
        inner = self.fc1_fp8(x, self.fc1_weight, self.fc1_bias)
        if self.activation in _GATED:
            gate, values = inner.chunk(2, -1)
            inner = _ACTIVATIONS[_GATED[self.activation]](gate) * values
        else:
            inner = _ACTIVATIONS[self.activation](inner)
        return self.finish(self.fc2_fp8, inner, self.fc2_weight, self.fc2_bias, x)
