"""Linear layers whose three products run in low precision."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from .._arrays import as_rows
from .._narrow import scale_sizes
from .._quantize_problem import Wanted
from .._state import resumed, snapshot
from ._autocast import current
from ._history import History
from ._multiply import output_dtype, require_features, scheme_on, times_transposed
from ._quantize import Quantized, quantize_matrix
from ._recipes import DelayedScaling, Recipe, Role
from ._replay import Call, Calls, is_in_backward_pass

_HADAMARD_POINTS = 16


@dataclass(frozen=True)
class _Caster:
    recipe: Recipe
    scales: Any  # If they are delayed.
    history: History | None  # It receives the amaxes.

    def __call__(self, matrix: Any, role: Role, transposed: bool = False) -> Quantized:
        scheme, rows = scheme_on(matrix.device, self.recipe, role), len(matrix)
        missing = -rows % _HADAMARD_POINTS if scheme.hadamard and transposed else 0
        if missing:
            matrix = torch.nn.functional.pad(matrix, (0, 0, 0, missing))
        scale = None if self.scales is None else self.scales[role]
        result = quantize_matrix(
            matrix, scheme, Wanted(transposed, self.history is not None), scale
        )
        if self.history is not None:
            self.history.record(role, result.amax)
        if not missing:
            return result
        scale_rows = scale_sizes((rows, 1), scheme.block)[0]
        return replace(result, data=result.data[:rows], scale=result.scale[:scale_rows])


class _ThreeProducts(torch.autograd.Function):
    """Saves the input's quantised transpose, and the weight itself: a second cast of that costs
    less than the memory to keep the first."""

    @staticmethod
    def forward(
        ctx: Any, x: Any, weight: Any, bias: Any, cast: _Caster, history: History, trains: bool
    ) -> Any:
        needs_input, needs_weight = (trains and need for need in ctx.needs_input_grad[:2])
        rows = cast(x, Role.INPUT, transposed=needs_weight)
        output = times_transposed(rows, cast(weight, Role.WEIGHT), bias, output_dtype(x))
        kept = rows.transposed or Quantized(None)
        ctx.save_for_backward(
            weight if needs_input else None, kept.data, kept.scale, kept.tensor_scale
        )
        ctx.kept = replace(kept, data=None, scale=None, tensor_scale=None)
        ctx.dtypes = x.dtype, weight.dtype, None if bias is None else bias.dtype
        ctx.cast, ctx.history = cast, history
        ctx.state = snapshot()
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        weight, codes, scale, tensor_scale = ctx.saved_tensors
        found: list[Any] = [None] * 6
        cast = cast_gradient = replace(ctx.cast, history=None)
        with resumed(ctx.state):
            if cast.scales is not None:
                # The last backward pass's amax has reached the scales since the forward pass.
                scales = ctx.history.scales(gradient.device, cast.recipe)
                cast_gradient = _Caster(cast.recipe, scales, ctx.history)
            rows = cast_gradient(gradient, Role.GRADIENT, transposed=codes is not None)
            if weight is not None:
                columns = cast(weight.T, Role.WEIGHT)
                found[0] = times_transposed(rows, columns, None, ctx.dtypes[0], is_gradient=True)
            if rows.transposed is not None:
                x = replace(ctx.kept, data=codes, scale=scale, tensor_scale=tensor_scale)
                found[1] = times_transposed(
                    rows.transposed, x, None, ctx.dtypes[1], is_gradient=True
                )
        if ctx.needs_input_grad[2]:
            found[2] = gradient.sum(0, dtype=torch.float32).to(ctx.dtypes[2])
        return tuple(found)


class Product(torch.nn.Module):
    """`linear(input, weight, bias)`, in low precision under `fp8.autocast`, for layers to build on.

    It holds the state of delayed scaling, which is in its `state_dict` once there is any.
    """

    def __init__(self) -> None:
        super().__init__()
        self._history, self._calls = History(), Calls()

    def _start(self, input: Any, weight: Any) -> tuple[Call, History | None]:
        """How this call runs, and the history that it adds to."""
        is_repeat = is_in_backward_pass()
        if is_repeat and (call := self._calls.repeated()):
            return call, None
        call, delayed = Call(current.recipe, None), current.recipe or current.calibrated
        history = None
        if isinstance(delayed, DelayedScaling):
            learns = self.training or torch.is_grad_enabled() or current.calibrated
            if learns and not is_repeat:
                history = self._history
                current.join_step(history, delayed, input.device)
            call.scales = self._history.scales(input.device, delayed)
        self._calls.add(call)
        if history and call.recipe is None and input.numel() and weight.numel():
            history.record(Role.INPUT, input.detach().abs().amax().float())
            history.record(Role.WEIGHT, weight.detach().abs().amax().float())
        return call, history

    @torch.compiler.disable
    def forward(self, input: Any, weight: Any, bias: Any = None) -> Any:
        require_features(input, weight.shape[1])
        call, history = self._start(input, weight)
        if call.recipe is None:
            return torch.nn.functional.linear(input, weight, bias)
        more = (_Caster(call.recipe, call.scales, history), self._history, torch.is_grad_enabled())
        output = _ThreeProducts.apply(as_rows(input), weight, bias, *more)
        return output.view(*input.shape[:-1], len(weight))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: x for name, x in self._history.state().items()})

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *more: Any) -> None:
        *_, unexpected, errors = more
        own = {key[len(prefix) :]: x for key, x in state_dict.items() if key.startswith(prefix)}
        amaxes, ranges = own.pop("amax_history", None), own.pop("amax_range", None)
        unexpected += [prefix + name for name in own]
        if amaxes is None and ranges is None:
            self._history = History()
        elif (
            amaxes is None
            or ranges is None
            or (amaxes.shape[1:], ranges.shape) != ((len(Role),),) * 2
            or not len(amaxes)
        ):
            errors.append(f"{prefix}amax_history must be [length, 3], beside an amax_range of [3]")
        else:
            self._history = History(*(x.detach().float().clone() for x in (amaxes, ranges)))


class Linear(torch.nn.Linear):
    """torch.nn.Linear, whose output and both gradients are low-precision products under
    `fp8.autocast`. The parameters keep their own precision."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.fp8 = Product()

    def forward(self, input: Any) -> Any:
        return self.fp8(input, self.weight, self.bias)


class TransposedLinear(torch.nn.Module):
    """What `convert` makes of GPT-2's Conv1D, whose weight is [in, out]."""

    def forward(self, input: Any) -> Any:
        return self.fp8(input, self.weight.T, self.bias)
