"""Attention and its merger under PyTorch's autograd. Each is differentiable once."""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from . import _attention_problem as passes
from . import _merge_problem as merge_passes
from ._layout import Sizes
from ._state import resumed, snapshot


def _remember(ctx: Any, *tensors: Any) -> None:
    ctx.state = snapshot()
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors)


def _zeros_like(tensor: Any) -> Any:
    return tensor.new_zeros(()).expand(tensor.shape)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, names: tuple[str, ...], options: passes.Options, order: Sizes | None, *inputs: Any
    ) -> tuple[Any, Any]:
        output, lse = passes.forward(dict(zip(names, inputs, strict=True)), options, True, order)
        ctx.names, ctx.options = names, options
        _remember(ctx, *inputs, output, lse)
        return output, lse

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_output: Any, of_lse: Any) -> tuple[Any, ...]:
        arrays = dict(zip((*ctx.names, "output", "lse"), ctx.saved_tensors, strict=True))
        arrays["output_gradient"] = (
            _zeros_like(arrays["output"]) if of_output is None else of_output
        )
        if of_lse is not None:
            arrays["lse_gradient"] = of_lse
        needs = dict(zip(ctx.names, ctx.needs_input_grad[3:], strict=True))
        wanted = ("q", "k", "v", *(name for name in ctx.names[3:] if needs[name]))
        with resumed(ctx.state):
            found = dict(zip(wanted, passes.backward(arrays, ctx.options, wanted), strict=True))
        return None, None, None, *(found[name] if needs[name] else None for name in ctx.names)


class _Merge(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outs: Any, lses: Any) -> tuple[Any, ...]:
        _remember(ctx, outs, lses)
        return tuple(merge_passes.forward(outs, lses))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_output: Any, of_lse: Any) -> tuple[Any, ...]:
        outs, lses = ctx.saved_tensors
        if of_output is None:
            of_output = outs.new_zeros(()).expand(outs.shape[1:])
        with resumed(ctx.state):
            return tuple(merge_passes.backward(outs, lses, of_output, of_lse))


def attend(arrays: passes.Arrays, options: passes.Options, order: Sizes | None) -> Any:
    passes.require_gradients(arrays)
    return _Attention.apply(tuple(arrays), options, order, *arrays.values())


def merge(outs: Any, lses: Any) -> Any:
    return _Merge.apply(outs, lses)
