"""A linear layer whose weight is stored in low precision."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from .._arrays import as_rows
from .._layout import E4M3
from .._matmul_problem import product
from .._narrow import WHOLE, name_of
from .._quantize_problem import Scheme, Wanted
from .._state import resumed, snapshot
from . import _checkpoints as checkpoints
from ._autocast import current
from ._multiply import output_dtype, require_features, scheme_on, times_transposed
from ._quantize import Quantized, quantize_matrix
from ._recipes import Recipe, Role, require_recipe

_BUFFERS = ("weight", "weight_scale", checkpoints.TENSOR_SCALE, "input_scale")


def weight_scheme(recipe: Recipe | None) -> Scheme:
    require_recipe(recipe)
    return Scheme(E4M3, (1, 0)) if recipe is None else recipe.scheme(Role.WEIGHT)


def placeholder(weight: Any) -> Quantized:
    """Has the weight's shape and device but no memory, until a checkpoint replaces it."""
    codes = weight.new_zeros((), dtype=torch.float8_e4m3fn).expand(weight.shape)
    return Quantized(codes, weight.new_ones((), dtype=torch.float32))


def quantize_weight(weight: Any, scheme: Scheme) -> Quantized:
    if weight.is_meta:
        return placeholder(weight)
    return quantize_matrix(weight.detach(), scheme, Wanted())


class _FrozenProduct(torch.autograd.Function):
    """Gradients pass through the layer, so that adapters before it can be trained."""

    @staticmethod
    def forward(ctx: Any, x: Any, bias: Any, layer: QuantizedLinear) -> Any:
        ctx.weight, ctx.dtypes = layer.quantized, (x.dtype, None if bias is None else bias.dtype)
        ctx.state = snapshot()
        return layer.multiply(x, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        of_x = of_bias = None
        if ctx.needs_input_grad[0]:
            with resumed(ctx.state):
                of_x = product(gradient, ctx.weight.dequantize(gradient.dtype), None, "gradient")
            of_x = of_x.to(ctx.dtypes[0])
        if ctx.needs_input_grad[1]:
            of_bias = gradient.sum(0, dtype=torch.float32).to(ctx.dtypes[1])
        return of_x, of_bias, None


class QuantizedLinear(torch.nn.Module):
    """A frozen linear layer. By default its weight is E4M3, with a scale for each output feature.

    Activations keep their precision, except under `fp8.autocast`. `load_state_dict` takes a weight
    of floats, or a quantised one in any convention of docs/fp8.md.
    """

    def __init__(self, weight: Any, bias: Any = None, *, recipe: Recipe | None = None) -> None:
        super().__init__()
        self.bias = (
            bias
            if bias is None or isinstance(bias, torch.nn.Parameter)
            else torch.nn.Parameter(bias)
        )
        scheme = weight_scheme(recipe)
        self.adopt(quantize_weight(weight, scheme), scheme)

    def adopt(self, weight: Quantized, scheme: Scheme, input_scale: Any = None) -> None:
        """`scheme` is for any weight of floats that is loaded later."""
        self.out_features, self.in_features = weight.shape
        self.block, self.scheme = weight.block, scheme
        tensors = (weight.data, weight.scale, weight.tensor_scale, input_scale)
        for name, tensor in zip(_BUFFERS, tensors, strict=True):
            self.register_buffer(name, tensor)

    @property
    def quantized(self) -> Quantized:
        weight, scale, tensor_scale = (self._buffers[name] for name in _BUFFERS[:3])
        return Quantized(weight, scale, self.block, tensor_scale, self.in_features)

    def multiply(self, x: Any, bias: Any) -> Any:
        dtype = output_dtype(x)
        if current.recipe is None:
            return times_transposed(Quantized(x.to(dtype)), self.quantized, bias, dtype)
        scheme = scheme_on(x.device, current.recipe, Role.INPUT)
        # A checkpoint's scale for the input is that of a whole tensor in OCP's E4M3.
        scale = self.input_scale if scheme.block == WHOLE else None
        rows = quantize_matrix(x, scheme if scale is None else Scheme(), Wanted(), scale)
        return times_transposed(rows, self.quantized, bias, dtype)

    def forward(self, input: Any) -> Any:
        require_features(input, self.in_features)
        x, bias = as_rows(input), self.bias
        if torch.is_grad_enabled() and (
            x.requires_grad or (bias is not None and bias.requires_grad)
        ):
            output = _FrozenProduct.apply(x, bias, self)
        else:
            output = self.multiply(x, bias)
        return output.view(*input.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        dtype = "e2m1" if self.weight.dtype == torch.uint8 else name_of(self.weight.dtype)
        return f"{self.in_features}, {self.out_features}, {dtype}, block={self.block}"

    def _apply(self, function: Callable[[Any], Any], *args: Any, **kwargs: Any) -> Any:
        """`model.half()` and the like leave integers alone, so the buffers pose as those."""
        dtypes = {name: x.dtype for name, x in self._buffers.items() if x is not None}
        for name, dtype in dtypes.items():
            bits = torch.uint8 if dtype.itemsize == 1 else torch.int32
            self._buffers[name] = self._buffers[name].view(bits)
        try:
            return super()._apply(function, *args, **kwargs)
        finally:
            for name, dtype in dtypes.items():
                self._buffers[name] = self._buffers[name].view(dtype)

    def _load_weight(self, state_dict: Any, prefix: str, assign: bool) -> None:
        shape = self.out_features, self.in_features
        given = state_dict[prefix + "weight"]
        device = given.device if assign or self.weight.is_meta else self.weight.device
        if checkpoints.holds_quantized(state_dict, prefix):
            weight = checkpoints.take_weight(state_dict, prefix, shape, self.scheme.block)
        else:
            floats = state_dict.pop(prefix + "weight").detach()
            floats = floats.T if getattr(self, "floats_are_transposed", False) else floats
            if floats.shape != shape:
                raise ValueError(
                    f"{prefix}weight: shape is {tuple(floats.shape)}, but must be {shape}"
                )
            weight = quantize_weight(floats.to(device), self.scheme)
        tensors = (
            weight.data,
            weight.scale,
            weight.tensor_scale,
            checkpoints.take_input_scale(state_dict, prefix),
        )
        codes, scale, tensor_scale, input_scale = (
            x if x is None else x.to(device, copy=not assign).contiguous() for x in tensors
        )
        self.adopt(
            Quantized(codes, scale, weight.block, tensor_scale, shape[1]), self.scheme, input_scale
        )

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, metadata: Any, *more: Any
    ) -> None:
        *_, errors = more
        if prefix + "weight" in state_dict:
            try:
                self._load_weight(
                    state_dict, prefix, metadata.get("assign_to_params_buffers", False)
                )
            except (ValueError, TypeError) as error:
                errors.append(str(error))
                return
            state_dict.update(
                {prefix + name: x for name, x in self._buffers.items() if x is not None}
            )
        super()._load_from_state_dict(state_dict, prefix, metadata, *more)
