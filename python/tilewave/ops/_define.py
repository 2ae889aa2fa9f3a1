"""What the operators share. A fake kernel gives only layouts, whose sizes may be symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._arrays import layout_of, torch_dtype
from .._layout import Layout


def define(
    name: str,
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    mutates: Sequence[str] = (),
) -> Any:
    operator = torch.library.custom_op(
        f"tilewave::{name}", kernel, mutates_args=mutates, schema=schema
    )
    operator.register_fake(fake)
    return operator


def empty(layout: Layout, beside: Any) -> Any:
    dtype = torch_dtype(torch, layout.dtype)
    return beside.new_empty_strided(layout.sizes, layout.strides, dtype=dtype)


def packed_like(tensor: Any) -> Any:
    return empty(layout_of(tensor).packed(), tensor)
