"""SwiGLU. Every `op` runs the same kernels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilewave import SwiGLU, swiglu

__all__ = [
    "SwiGLU",
    "SwiGLUEagerOp",
    "SwiGLUFusedOp",
    "SwiGLUOp",
    "SwiGLUPackedFusedOp",
    "swiglu",
    "swiglu_packed",
]


@dataclass(frozen=True)
class SwiGLUOp:
    NAME: str
    PACKED_WEIGHTS: bool = False


SwiGLUEagerOp, SwiGLUFusedOp = SwiGLUOp("eager"), SwiGLUOp("fused")
SwiGLUPackedFusedOp = SwiGLUOp("fused.p.cpp", PACKED_WEIGHTS=True)


def swiglu_packed(x: Any, w1w2: Any, b1b2: Any, w3: Any, b3: Any, *, op: Any = None) -> Any:
    """The first two layers are stacked along a new first axis."""
    (w1, w2), (b1, b2) = w1w2.unbind(), (None, None) if b1b2 is None else b1b2.unbind()
    return swiglu(x, w1, b1, w2, b2, w3, b3)
