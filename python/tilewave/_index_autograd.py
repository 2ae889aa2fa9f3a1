"""The indexing operators under PyTorch's autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from . import _index_problem as passes
from ._state import resumed, snapshot


def remember_add(ctx: Any, index: Any, source: Any, scaling: Any, alpha: float) -> None:
    ctx.alpha = alpha
    ctx.save_for_backward(
        index, source if scaling is not None and scaling.requires_grad else None, scaling
    )


def differentiate_add(ctx: Any, gradient: Any, backward: Callable[..., Any]) -> tuple[Any, ...]:
    found: list[Any] = []
    if any(ctx.needs_input_grad[2:4]):
        found += backward(gradient, *ctx.saved_tensors, ctx.alpha)
    of_source, of_scaling = [*found, None, None][:2]
    return gradient, None, of_source, of_scaling, None


class _Add(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Any, *more: Any) -> Any:
        passes.add(input, *more)
        ctx.mark_dirty(input)
        ctx.state = snapshot()
        remember_add(ctx, *more)
        return input

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        with resumed(ctx.state):
            return differentiate_add(ctx, gradient, passes.add_backward)


def add_in_place(input: Any, *more: Any) -> None:
    # Autograd would refuse only after the tensor had changed.
    base = input if input._base is None else input._base
    if base.is_leaf and base.requires_grad:
        raise ValueError("input: is a leaf that requires a gradient, so it cannot change in place")
    _Add.apply(input, *more)


def remember_select(ctx: Any, sources: Sequence[Any], indices: Sequence[Any]) -> None:
    ctx.shapes = [source.shape for source in sources]
    ctx.wanted = [source.requires_grad for source in sources]
    ctx.save_for_backward(*indices)


def differentiate_select(ctx: Any, gradient: Any, backward: Callable[..., Any]) -> list[Any]:
    indices = ctx.saved_tensors
    parts = gradient.split(passes.picked_sizes(ctx.shapes, indices))
    return [
        backward(part.view(index.shape[0], *shape[1:]), index, shape[0]) if is_wanted else None
        for part, index, shape, is_wanted in zip(
            parts, indices, ctx.shapes, ctx.wanted, strict=True
        )
    ]


class SelectCat(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arrays: Any) -> Any:
        sources, indices = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
        output = passes.select_cat(sources, indices)
        ctx.state = snapshot()
        remember_select(ctx, sources, indices)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        with resumed(ctx.state):
            found = differentiate_select(ctx, gradient, passes.select_backward)
        return *found, *[None] * len(found)
