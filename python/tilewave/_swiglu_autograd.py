"""SwiGLU under PyTorch's autograd, and as a module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from . import _swiglu_problem as passes
from ._state import resumed, snapshot
from ._swiglu import swiglu


def remember(ctx: Any, arrays: Sequence[Any], pre: Sequence[Any]) -> None:
    x, w1, _, w2, _, w3, _ = arrays
    ctx.save_for_backward(x, w1, w2, w3, *pre)


def differentiate(ctx: Any, gradient: Any, backward: Callable[..., Any]) -> tuple[Any, ...]:
    wanted = ctx.needs_input_grad[: len(passes.PARAMETERS)]
    found = iter(backward((*ctx.saved_tensors, gradient), wanted))
    return tuple(next(found) if is_wanted else None for is_wanted in wanted)


class Swiglu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arrays: Any) -> Any:
        output, *pre = passes.forward(arrays, keeps=True)
        ctx.state = snapshot()
        remember(ctx, arrays, pre)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        with resumed(ctx.state):
            return differentiate(ctx, gradient, passes.backward)


class SwiGLU(torch.nn.Module):
    """`swiglu` with its parameters: `w12`, whose first rows are w1's, and `w3`; or, unpacked, `w1`,
    `w2` and `w3`."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        out_features: int | None = None,
        bias: bool = True,
        *,
        _pack_weights: bool = True,
    ) -> None:
        super().__init__()
        self.in_features, self.op = in_features, None
        self.hidden_features = hidden = hidden_features or in_features
        self.out_features = out_features or in_features
        self.w12 = torch.nn.Linear(in_features, 2 * hidden, bias) if _pack_weights else None
        if not _pack_weights:
            self.w1, self.w2 = (torch.nn.Linear(in_features, hidden, bias) for _ in range(2))
        self.w3 = torch.nn.Linear(hidden, self.out_features, bias)

    def _ordered_params(self) -> tuple[Any, ...]:
        """As `swiglu` takes them. xFormers has this name for it."""
        if self.w12 is None:
            first = self.w1.weight, self.w1.bias, self.w2.weight, self.w2.bias
        else:
            w1, w2 = self.w12.weight.chunk(2)
            b1, b2 = (None, None) if self.w12.bias is None else self.w12.bias.chunk(2)
            first = w1, b1, w2, b2
        return *first, self.w3.weight, self.w3.bias

    def forward(self, x: Any) -> Any:
        layers = [layer for layer in self.children() if layer is not None]
        if all(type(layer).forward is torch.nn.Linear.forward for layer in layers):
            return swiglu(x, *self._ordered_params())
        # An adapter or a quantised layer has taken a place, and must be called.
        gate, values = (self.w1(x), self.w2(x)) if self.w12 is None else self.w12(x).chunk(2, -1)
        return self.w3(torch.nn.functional.silu(gate) * values)
