"""Splitting a packed tensor, and seeing its parts as one again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch


def unbind(x: Any, dim: int) -> tuple[Any, ...]:
    """As torch.unbind. Tilewave's gradients are never adjacent, so there is no copy to avoid."""
    return tuple(x.unbind(dim))


def stack_or_none(tensors: Sequence[Any], dim: int) -> Any:
    """torch.stack as a view, if the tensors are evenly spaced in one storage; otherwise None."""
    if len(tensors) < 2 or not -tensors[0].ndim - 1 <= dim <= tensors[0].ndim:
        return None
    first = tensors[0]
    if first.requires_grad and torch.is_grad_enabled():
        return None  # The view would pass on only the first tensor's share of a gradient.
    step = tensors[1].storage_offset() - first.storage_offset()

    def place(tensor: Any, index: int) -> tuple[Any, ...]:
        start = tensor.untyped_storage().data_ptr(), tensor.storage_offset() - index * step
        return *start, tensor.dtype, tensor.shape, tensor.stride()

    if step < 0 or any(place(tensor, i) != place(first, 0) for i, tensor in enumerate(tensors)):
        return None
    sizes, strides = list(first.shape), list(first.stride())
    sizes.insert(dim % (first.ndim + 1), len(tensors))
    strides.insert(dim % (first.ndim + 1), step)
    return first.as_strided(sizes, strides)
