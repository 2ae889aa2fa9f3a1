"""The state of delayed scaling: a layer's past amaxes, and the scales that follow from them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch

from ._multiply import scheme_on
from ._recipes import DelayedScaling, Role

_FLOAT32 = torch.finfo(torch.float32)
Largest = tuple[float, ...]  # The largest value of each role's type.


def _largest_values(device: Any, recipe: DelayedScaling) -> Largest:
    return tuple(torch.finfo(getattr(torch, scheme_on(device, recipe, r).dtype)).max for r in Role)


@lru_cache(maxsize=64)
def _on_device(values: tuple[float, ...], device: Any) -> Any:
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float32, device=device)


def _scales(ranges: Any, largest: Any) -> Any:
    return torch.where(ranges > 0, (ranges / largest).clamp_min(_FLOAT32.tiny), 1.0)


class History:
    """Each tensor has a column for each Role, and is replaced and never written.

    They are no buffers, which a cast of the model would round and DistributedDataParallel would
    overwrite. A range is the magnitude that becomes the type's largest, or 0 for a scale of 1.
    Unlike a scale, it means the same on devices whose FP8 differs.
    """

    def __init__(self, amaxes: Any = None, ranges: Any = None) -> None:
        self._amaxes = amaxes  # This step's, and then the past from the oldest on.
        self._ranges = ranges
        self._seen: dict[Role, Any] = {}  # Not yet in the first row.
        self._scales: tuple[Largest, Any] | None = None
        self.had_backward = False

    def scales(self, device: Any, recipe: DelayedScaling) -> Any:
        largest = _largest_values(device, recipe)
        if self._scales is None or self._scales[0] != largest or self._ranges.device != device:
            with torch.inference_mode(False):
                self._prepare(device)
                self._scales = largest, _scales(self._ranges, _on_device(largest, device))
        return self._scales[1]

    def _prepare(self, device: Any) -> None:
        if self._amaxes is None:
            self._amaxes = torch.zeros(1, len(Role), dtype=torch.float32, device=device)
            self._ranges = self._amaxes[0]
        self._amaxes, self._ranges = self._amaxes.to(device), self._ranges.to(device)
        self._seen = {role: amax.to(device) for role, amax in self._seen.items()}

    def record(self, role: Role, amax: Any) -> None:
        self._seen[role] = torch.maximum(self._seen[role], amax) if role in self._seen else amax
        self.had_backward |= role is Role.GRADIENT

    def _latest(self) -> list[Any]:
        zero = _on_device((0.0,), self._ranges.device)[0]
        return [self._seen.get(role, zero) for role in Role]

    def _resized(self, length: int) -> Any:
        if len(self._amaxes) == length:
            return self._amaxes
        past = torch.cat([self._amaxes.new_zeros(length, len(Role)), self._amaxes[1:]])
        return torch.cat([self._amaxes[:1], past[len(past) - (length - 1) :]])

    def state(self) -> dict[str, Any]:
        if self._amaxes is None:
            return {}
        amaxes = self._amaxes.clone(memory_format=torch.contiguous_format)
        amaxes[0] = torch.maximum(amaxes[0], torch.stack(self._latest()))
        return {"amax_history": amaxes, "amax_range": self._ranges.clone()}

    @staticmethod
    def advance(histories: Sequence[History], recipe: DelayedScaling, group: Any) -> None:
        """Ends a step for layers on one device, with a few kernels and one collective for all."""
        with torch.inference_mode(False), torch.no_grad():
            amaxes = torch.cat([h._resized(recipe.amax_history_len) for h in histories], dim=1)
            seen = torch.stack([amax for history in histories for amax in history._latest()])
            # The maximum over ranks of a NaN would depend on their order.
            amaxes[0] = torch.maximum(amaxes[0], seen).nan_to_num(torch.inf, torch.inf)
            if recipe.reduce_amax and _has_peers(group):
                torch.distributed.all_reduce(amaxes[0], torch.distributed.ReduceOp.MAX, group)

            values = _largest_values(amaxes.device, recipe)
            largest = _on_device(values * len(histories), amaxes.device)
            ranges = _next_ranges(
                amaxes, torch.cat([h._ranges for h in histories]), largest, recipe
            )
            amaxes = amaxes.roll(-1, 0)
            amaxes[0] = 0
            parts = (x.split(len(Role), -1) for x in (amaxes, ranges, _scales(ranges, largest)))
            for history, own_amaxes, own_ranges, scales in zip(histories, *parts, strict=True):
                history._amaxes, history._ranges = own_amaxes, own_ranges
                history._seen, history._scales = {}, (values, scales)
                history.had_backward = False


def _has_peers(group: Any) -> bool:
    distributed = torch.distributed
    is_running = distributed.is_available() and distributed.is_initialized()
    return bool(is_running and distributed.get_world_size(group) > 1)


def _next_ranges(amaxes: Any, ranges: Any, largest: Any, recipe: DelayedScaling) -> Any:
    algorithm = recipe.amax_compute_algo
    if callable(algorithm):
        amax = algorithm(amaxes)
    else:
        amax = amaxes[0] if algorithm == "most_recent" else amaxes.amax(0)
    if recipe.scaling_factor_compute_algo is None:
        found = (amax * 2.0**recipe.margin).clamp_max(_FLOAT32.max)
    else:
        factors = 1 / _scales(ranges, largest)
        found = largest / recipe.scaling_factor_compute_algo(amax, factors, largest, recipe)
    return torch.where((amax > 0) & amax.isfinite(), found, ranges)
