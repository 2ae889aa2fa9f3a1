"""How arguments name the narrow floats, and the blocks that share a scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ._arguments import whole
from ._layout import E2M1, E4M3, E8M0, FLOATS, FP8, NARROW, Layout, require_dtype

# Its rows and columns, where 0 is all of them.
Block = tuple[int, int]
WHOLE: Block = (0, 0)
SCALES = ("float32", E8M0, E4M3)

_SHORT_NAMES = dict(zip(("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"), FP8, strict=True))
_SHORT_NAMES |= dict(zip(("f32", "f16", "bf16"), FLOATS, strict=True))
_SHORT_NAMES |= {"e4m3fn": E4M3, "e2m1": E2M1, "float4_e2m1fn": E2M1, "e8m0": E8M0}


def name_of(dtype: Any) -> str:
    return (dtype.__name__ if isinstance(dtype, type) else str(dtype)).removeprefix("torch.")


def parse_dtype(dtype: Any, allowed: Sequence[str], argument: str) -> str:
    """Takes a type of PyTorch or NumPy, its name, or a short name such as "e4m3"."""
    name = name_of(dtype).lower()
    name = _SHORT_NAMES.get(name, name)
    if name not in allowed:
        raise TypeError(f"{argument}: is {name_of(dtype)}, but must be one of {', '.join(allowed)}")
    return name


def parse_block(block: Any, argument: str, along: int = 1) -> Block:
    """A side of None or 0 is the whole axis. One number is a length along the axis `along`."""
    if not isinstance(block, Sequence):
        block = (1, block) if along == 1 else (block, 1)
    if len(block) != 2:
        raise TypeError(f"{argument}: {block!r} is not a pair, (rows, columns)")
    rows, columns = (0 if side is None else whole(side, argument) for side in block)
    if rows < 0 or columns < 0:
        raise ValueError(f"{argument}: {block!r} has a negative side")
    return rows, columns


def scale_sizes(matrix: Sequence[int], block: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-size // side) if side else 1 for size, side in zip(matrix, block, strict=True))


def stored_size(dtype: str, values: int) -> int:
    return (values + 1) // 2 if dtype == E2M1 else values


def as_operand(layout: Layout, name: str, allowed: Sequence[str] = (*NARROW, *FLOATS)) -> Layout:
    """Bytes stand for pairs of E2M1 values, for which few libraries have a type."""
    layout = replace(layout, dtype=E2M1) if layout.dtype == "uint8" else layout
    require_dtype(layout, allowed, name)
    return layout


def as_scales(layout: Layout | None, name: str) -> Layout | None:
    """Here bytes stand for E8M0."""
    layout = replace(layout, dtype=E8M0) if layout and layout.dtype == "uint8" else layout
    require_dtype(layout, SCALES, name)
    return layout
