"""Turning a model's linear layers into low-precision ones."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from types import MethodType
from typing import Any

import torch

from .._arrays import layout_of
from .._layout import FLOATS, require_dtype
from .._narrow import WHOLE, Block
from .._quantize_problem import Scheme
from . import _checkpoints as checkpoints
from ._inference import QuantizedLinear, placeholder, quantize_weight, weight_scheme
from ._quantize import Quantized
from ._recipes import Recipe
from ._training import Linear, Product, TransposedLinear


def _is_transposed(layer: Any) -> bool:
    is_conv1d = type(layer).__name__ == "Conv1D" and type(layer).__module__.startswith(
        "transformers."
    )
    return is_conv1d or isinstance(layer, TransposedLinear)


def _matrix(layer: Any) -> Any:
    return layer.weight.T if _is_transposed(layer) else layer.weight


def _prefix(name: str) -> str:
    return f"{name}." if name else ""


def _linear_layers(model: Any, skip: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """Those that are only ever called, and that do nothing more than a linear layer does."""
    patterns = [skip] if isinstance(skip, str) else list(skip)
    # transformers names the layers whose weights' type decides that of their inputs.
    patterns += getattr(model, "_keep_in_fp32_modules", None) or ()
    attentions = (m for m in model.modules() if isinstance(m, torch.nn.MultiheadAttention))
    read_directly = {attention.out_proj for attention in attentions}
    for name, layer in model.named_modules():
        is_plain = type(layer).forward in (torch.nn.Linear.forward, Linear.forward)
        is_linear = (is_plain or _is_transposed(layer)) and "weight" in layer._parameters
        is_skipped = any(fnmatchcase(f".{name}.", f"*.{pattern}.*") for pattern in patterns)
        if is_linear and not is_skipped and layer not in read_directly:
            if torch.nn.parameter.is_lazy(layer.weight):
                raise ValueError(f"model: {name} is lazy; run the model once before converting it")
            yield name, layer


def _become(layer: Any, kind: type) -> None:
    """Changed in place, a layer keeps its hooks and every reference to it."""
    layer.__class__ = kind
    if "_old_forward" in vars(layer):  # Accelerate's hooks call this.
        layer._old_forward = MethodType(layer.__class__.forward, layer)


def _do_nothing(*_: Any) -> None:
    pass


def _turn_off_fused_encoders(model: Any) -> None:
    """PyTorch's fused encoder reads its layers' weights and skips their forward, unless hooked."""
    for module in model.modules():
        if isinstance(module, torch.nn.TransformerEncoder):
            module.use_nested_tensor = False
        if isinstance(module, torch.nn.TransformerEncoderLayer):
            module.register_forward_pre_hook(_do_nothing)


def _make_trainable(layer: Any) -> None:
    if not isinstance(layer, Linear | TransposedLinear):
        _become(layer, TransposedLinear if _is_transposed(layer) else Linear)
        layer.fp8 = Product().train(layer.training)


def _freeze(layer: Any, weight: Quantized, scheme: Scheme) -> None:
    layer.floats_are_transposed = _is_transposed(layer)
    del layer.weight
    layer._modules.pop("fp8", None)
    _become(layer, QuantizedLinear)
    layer.adopt(weight, scheme)


def _widen_the_rest(model: Any, state: Any, prefix: str, *_: Any, block: Block = WHOLE) -> None:
    """Dequantises the weights of layers that are not converted, and drops markers."""
    for key in [key for key in state if key.rpartition(".")[2] in checkpoints.MARKERS]:
        del state[key]
    for name, module in model.named_modules(
        prefix=prefix.removesuffix("."), remove_duplicate=False
    ):
        own, start = module._parameters.get("weight"), _prefix(name)
        if own is None or not checkpoints.holds_quantized(state, start):
            continue
        given, like = state[start + "weight"], _matrix(module)
        if checkpoints.is_fp8(given) and given.shape == own.shape and own.ndim != 2:
            like = own.reshape(len(own), math.prod(own.shape[1:]))
            state[start + "weight"] = given.reshape(like.shape)
        values = checkpoints.take_weight(state, start, tuple(like.shape), block).dequantize()
        values = values.T if _is_transposed(module) else values
        state[start + "weight"] = values.reshape(own.shape).to(own.dtype)
        checkpoints.take_input_scale(state, start)


def _check_and_complete(model: Any, state: dict[str, Any], quantized: Iterable[str]) -> None:
    """Gives the other tensors the model's types, and tied ones their values. Changes no model."""
    own = model.state_dict(keep_vars=True)
    others = own.keys() - {_prefix(name) + "weight" for name in quantized}
    loaded: dict[int, Any] = {}
    for key in (key for key in own if key in others and key in state):
        tensor, like = state[key], own[key]
        if tensor.shape != like.shape:
            raise ValueError(
                f"checkpoint: {key} has shape {tuple(tensor.shape)}, not {tuple(like.shape)}"
            )
        tensor = tensor.detach().to(like.dtype)
        is_parameter = isinstance(like, torch.nn.Parameter)
        loaded[id(like)] = (
            torch.nn.Parameter(tensor, like.requires_grad) if is_parameter else tensor
        )
    if missing := sorted(key for key in others if id(own[key]) not in loaded):
        raise ValueError(
            f"checkpoint: lacks {len(missing)} of the model's tensors, such as {missing[0]}"
        )
    state.update({key: loaded[id(own[key])] for key in others})


def _load(model: Any, layers: dict[str, Any], checkpoint: Any, scheme: Scheme) -> None:
    """All is checked before the model changes. Layers that the checkpoint keeps wide stay so."""
    state, block = checkpoints.read(checkpoint)
    scheme = scheme._replace(block=block or scheme.block)
    layers = {n: m for n, m in layers.items() if checkpoints.holds_quantized(state, _prefix(n))}
    whole = dict(state)
    for name, layer in layers.items():
        checkpoints.take_weight(state, _prefix(name), tuple(_matrix(layer).shape), scheme.block)
        checkpoints.take_input_scale(state, _prefix(name))
    stored = {key: tensor for key, tensor in whole.items() if key not in state}
    _widen_the_rest(model, state, "", block=scheme.block)
    _check_and_complete(model, state, layers)

    is_empty = any(parameter.is_meta for parameter in model.parameters())
    for layer in layers.values():
        _freeze(layer, placeholder(_matrix(layer)), scheme)
    unused = model.load_state_dict(state | stored, strict=False, assign=is_empty).unexpected_keys
    if unused:
        warnings.warn(
            f"checkpoint: {len(unused)} tensors are not used, such as {unused[0]}", stacklevel=3
        )


def _quantize_all(layers: dict[str, Any], scheme: Scheme) -> None:
    for name, layer in layers.items():
        require_dtype(layout_of(layer.weight), FLOATS, f"model: {_prefix(name)}weight")
    for layer in layers.values():
        _freeze(layer, quantize_weight(_matrix(layer), scheme), scheme)


def convert(
    model: Any,
    *,
    training: bool = False,
    recipe: Recipe | None = None,
    skip: Iterable[str] = (),
    checkpoint: Any = None,
) -> Any:
    """Changes the model's linear layers in place, and returns it.

    For `training` they become `fp8.Linear`, with the same parameters. Otherwise they become
    `fp8.QuantizedLinear`, with weights as the recipe has them, or those of a `checkpoint`: a
    safetensors file, a folder of them, or a dict. A weight that is tied to another layer's stays.
    `skip` names layers or their parents to leave, as in "lm_head" or "blocks.*.gate".
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model: is {type(model).__name__}, but must be a torch.nn.Module")
    scheme, layers = weight_scheme(recipe), dict(_linear_layers(model, skip))
    if training:
        if recipe is not None:
            raise ValueError("recipe: for training, give it to fp8.autocast")
        if checkpoint is not None:
            _load(model, {}, checkpoint, scheme)
        for layer in layers.values():
            _make_trainable(layer)
    else:
        owners = Counter(id(p) for m in model.modules() for p in m.parameters(recurse=False))
        layers = {name: layer for name, layer in layers.items() if owners[id(layer.weight)] == 1}
        if checkpoint is not None:
            _load(model, layers, checkpoint, scheme)
        else:
            _quantize_all(layers, scheme)
        model.register_load_state_dict_pre_hook(_widen_the_rest)
    _turn_off_fused_encoders(model)
    return model
