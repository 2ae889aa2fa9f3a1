"""An array's shape in memory. Views are made here, once for each plan, and never on the arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

Sizes = tuple[int, ...]

FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = ("int32", "int64")
FP8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
E4M3, E2M1, E8M0 = FP8[0], "float4_e2m1fn_x2", "float8_e8m0fnu"
NARROW = (*FP8, E2M1)
ITEM_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "int32": 4}
ITEM_BYTES |= dict.fromkeys(("bool", "uint8", *NARROW, E8M0), 1)


@dataclass(frozen=True)
class Layout:
    dtype: str
    sizes: Sizes
    strides: Sizes  # In elements.

    @staticmethod
    def dense(dtype: str, sizes: Sequence[int], order: Sequence[int] | None = None) -> Layout:
        """`order` lists the axes from the outermost in memory to the innermost."""
        strides = [0] * len(sizes)
        stride = 1
        for axis in reversed(range(len(sizes)) if order is None else order):
            strides[axis] = stride
            stride *= max(sizes[axis], 1)
        return Layout(dtype, tuple(sizes), tuple(strides))

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def bytes(self) -> int:
        return math.prod(self.sizes) * ITEM_BYTES[self.dtype]

    def packed(self) -> Layout:
        """Dense, with the axes in the same order in memory. A broadcast array has no order."""
        if any(size > 1 and step == 0 for size, step in zip(self.sizes, self.strides, strict=True)):
            return Layout.dense(self.dtype, self.sizes)
        is_single = [bool(size == 1) for size in self.sizes]  # A size may be a symbol.
        order = sorted(range(self.rank), key=lambda a: (-abs(self.strides[a]), is_single[a]))
        return Layout.dense(self.dtype, self.sizes, order)

    def axes(self, *kept: int) -> Layout:
        """These axes in this order, at index zero of the others."""
        sizes = tuple(self.sizes[axis] for axis in kept)
        return Layout(self.dtype, sizes, tuple(self.strides[axis] for axis in kept))

    def without(self, axis: int) -> Layout:
        return self.axes(*(kept for kept in range(self.rank) if kept != axis % self.rank))

    def unsqueeze(self, axis: int) -> Layout:
        sizes = (*self.sizes[:axis], 1, *self.sizes[axis:])
        return Layout(self.dtype, sizes, (*self.strides[:axis], 0, *self.strides[axis:]))

    def broadcast(self, sizes: Sizes, name: str) -> Layout:
        added = len(sizes) - self.rank
        if added < 0 or any(
            own not in (1, to) for own, to in zip(self.sizes, sizes[added:], strict=True)
        ):
            raise ValueError(f"{name}: shape {self.sizes} does not broadcast to {sizes}")
        strides = (
            0 if size == 1 else stride
            for size, stride in zip(self.sizes, self.strides, strict=True)
        )
        return replace(self, sizes=sizes, strides=(*[0] * added, *strides))


def require_dtype(layout: Layout | None, allowed: Sequence[str], name: str) -> None:
    if layout is not None and layout.dtype not in allowed:
        choices = " or ".join(filter(None, (", ".join(allowed[:-1]), allowed[-1])))
        raise TypeError(f"{name}: dtype is {layout.dtype}, but must be {choices}")


def require_cache_types(
    named: Mapping[str, Layout | None], k: str, v: str, /, **others: Layout | None
) -> None:
    """The cache, named `k` and `v`, has the type of the other arrays, or else is FP8."""
    keys, values = named[k], named[v]
    if keys is None or values is None or keys.dtype not in FP8:
        require_one_float_type(**others, **{k: keys, v: values})
    else:
        require_one_float_type(**others)
        require_dtype(values, (keys.dtype,), v)
    for name in ("k_scale", "v_scale"):
        require_dtype(named.get(name), ("float32",), name)


def require_one_float_type(**layouts: Layout | None) -> None:
    (first_name, first), *others = ((name, x) for name, x in layouts.items() if x is not None)
    require_dtype(first, FLOATS, first_name)
    for name, layout in others:
        if layout.dtype != first.dtype:
            raise TypeError(f"{name}: dtype is {layout.dtype}, but {first_name}'s is {first.dtype}")
