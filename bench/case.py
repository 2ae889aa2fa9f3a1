"""What a case of the benchmark is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

Call = Callable[[], Any]


@dataclass(frozen=True)
class Calls:
    ours: dict[str, Call]  # By layout. Each must reach the target.
    peer: list[Call]  # The peer gets the fastest of these.
    bytes: int  # Of the inputs.


@dataclass(frozen=True)
class Layer:
    """A convolution, as PyTorch describes one. Backward is the gradients of all, with a bias."""

    input: tuple[int, ...]
    weight: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    transposed: bool
    backward: bool

    @property
    def filters(self) -> int:
        return self.weight[1] * self.groups if self.transposed else self.weight[0]


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable[[Any], Calls]  # From a dtype.
    layer: Layer | None = None


@dataclass(frozen=True)
class Group:
    name: str
    target: float  # For the geometric mean of the peer's time over ours.
    cases: list[Case]


def random_tensors(dtype: Any, *shapes: tuple[int, ...], seed: int = 0) -> list[Any]:
    torch.manual_seed(seed)
    return [torch.randn(shape).to(dtype) for shape in shapes]


def total_bytes(*tensors: Any) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
