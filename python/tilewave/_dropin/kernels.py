"""Tilewave's kernels with the signatures of ATen's operators.

Results have the strides that PyTorch's would, since programs view them and compiled graphs assert
them. PyTorch leaves out trailing arguments that have their default value.
"""

from __future__ import annotations

from typing import Any

import torch

from .. import _attention_problem as passes
from .. import _conv_problem as directions
from .. import _sdpa
from .._arrays import layout_of
from .._conv_problem import Geometry
from .._layout import Layout, Sizes
from .._matmul_problem import product


def _geometry(weight: Any, *options: Any) -> Geometry:
    stride, padding, dilation, transposed, output_padding, groups = options
    extra = tuple(output_padding) if transposed else None
    return Geometry(weight.ndim - 2, tuple(stride), tuple(padding), tuple(dilation), groups, extra)


def _conv_order(input: Any, weight: Any, bias: Any, bias_sizes: Any, *options: Any) -> Sizes:
    """It depends on which of its kernels PyTorch would take. Bad shapes raise PyTorch's errors."""
    backend = torch._C._select_conv_backend(input, weight, bias, *options, bias_sizes)
    rank = weight.ndim
    if rank == 3:
        # PyTorch makes the input contiguous. With one channel it may be already, and keeps its say.
        weight = weight.unsqueeze(2)
        input = input.unsqueeze(2) if input.is_contiguous() else weight
    layout = torch._C._conv_determine_backend_memory_format(input, weight, backend)
    return directions.axis_order(rank, layout != torch.contiguous_format)


def convolution(input: Any, weight: Any, bias: Any, *rest: Any) -> Any:
    options = rest[:6]  # The others are cuDNN's switches.
    order = _conv_order(input, weight, bias, None, *options)
    return directions.forward((input, weight, bias, None), _geometry(weight, *options), None, order)


def convolution_backward(
    gradient: Any, input: Any, weight: Any, bias_sizes: Any, *rest: Any
) -> Any:
    *options, wanted = rest
    order = _conv_order(input, weight, None, bias_sizes, *options)
    layouts = [Layout.dense(layout_of(t).dtype, t.shape, order) for t in (input, weight)]
    geometry = _geometry(weight, *options)
    return directions.gradients(gradient, input, weight, layouts, wanted, geometry)


def _tokens_first(**tensors: Any) -> dict[str, Any]:
    return {name: tensor.transpose(1, 2) for name, tensor in tensors.items()}


def _flash_options(dropout_p: float, is_causal: bool, scale: float | None) -> passes.Options:
    if dropout_p:
        raise NotImplementedError("this operator has no seed for dropout")
    return _sdpa.options_of(0.0, is_causal, scale)


def _with_strides(tensor: Any, order: Sizes) -> Any:
    result = torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device)
    return tensor if tensor.stride() == result.stride() else result.copy_(tensor)


def flash_attention(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    arrays = _tokens_first(q=query, k=key, v=value)
    arrays |= {} if attn_mask is None else {"bias": attn_mask}
    strides = torch.empty_like(query, device="meta").transpose(1, 2).stride()
    order = tuple(sorted(range(4), key=lambda axis: -strides[axis]))
    output, lse = passes.forward(arrays, _flash_options(dropout_p, is_causal, scale), True, order)
    # PyTorch's own backward pass needs 0 for a query that sees no key, and ours accepts it.
    return output.transpose(1, 2), _with_strides(lse.masked_fill_(lse.isneginf(), 0), (0, 2, 1))


def flash_attention_backward(
    gradient: Any,
    query: Any,
    key: Any,
    value: Any,
    output: Any,
    lse: Any,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    arrays = _tokens_first(q=query, k=key, v=value, output=output, output_gradient=gradient)
    arrays |= {"lse": lse} if attn_mask is None else {"lse": lse, "bias": attn_mask}
    found = passes.backward(arrays, _flash_options(dropout_p, is_causal, scale), ("q", "k", "v"))
    return tuple(tensor.contiguous().transpose(1, 2) for tensor in found)


def mm(left: Any, right: Any) -> Any:
    if left.ndim != 2 or right.ndim != 2:
        raise ValueError("a factor is not a matrix")
    return product(left, right, None, "matmul")


def addmm(bias: Any, left: Any, right: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    if beta != 1 or alpha != 1 or left.ndim != 2 or right.ndim != 2 or bias.shape[:-1].numel() != 1:
        raise NotImplementedError("it is not a linear layer")
    return product(left, right.mT, bias, "linear")
