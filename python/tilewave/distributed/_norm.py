"""Normalisation by the statistics of the whole volume."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from ._ranks import Ranks, describe_tensor, uncompiled

# Replaces each of [batch, channels] values by the mean of those that share its statistics.
Pool = Callable[[Any], Any]


def _over_groups(values: Any, groups: int) -> Any:
    grouped = values.unflatten(1, (groups, -1))
    return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1)


def _over_batch(values: Any) -> Any:
    return values.mean(0, keepdim=True).expand_as(values)


def _per_voxel(values: Any, like: Any) -> Any:
    return values.float().reshape(*values.shape, *[1] * (like.dim() - 2))


def _volume_sum(values: Any) -> Any:
    return values.sum(tuple(range(2, values.dim())), dtype=torch.float32).double()


def _statistics(x: Any, counts: list[int], pool: Pool, ranks: Ranks) -> tuple[Any, Any]:
    """Each rank sums squares about its own mean, so that a large mean cancels nothing."""
    own_mean = (_volume_sum(x) / max(counts[ranks.own], 1)).float()
    own_squares = _volume_sum((x - _per_voxel(own_mean, x)).square_())
    means, squares = ranks.gather(torch.stack([own_mean.double(), own_squares])).unbind(1)
    shares = means.new_tensor(counts).view(-1, 1, 1) / sum(counts)
    mean = pool((shares * means).sum(0))
    return mean, pool((squares / sum(counts) + shares * (means - mean) ** 2).sum(0))


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Any, weight: Any, bias: Any, mean: Any, scale: Any, pool: Pool, ranks: Ranks
    ) -> Any:
        """`scale` is one over the deviation. `pool` takes sums over the whole volume."""
        ctx.pool, ctx.ranks = pool, ranks
        ctx.save_for_backward(x, weight, mean, scale)
        y = x - _per_voxel(mean, x)
        y *= _per_voxel(scale if weight is None else scale * weight, x)
        if bias is not None:
            y += _per_voxel(bias[None], x)
        return y.to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        x, weight, mean, scale = ctx.saved_tensors
        normal = (x - _per_voxel(mean, x)).mul_(_per_voxel(scale, x))
        own = torch.stack([_volume_sum(gradient), _volume_sum(gradient * normal)])
        plain, weighted = ctx.ranks.gather(own).sum(0)
        gain = 1 if weight is None else weight
        of_x = normal.mul_(_per_voxel(-scale * ctx.pool(gain * weighted), x))
        of_x -= _per_voxel(scale * ctx.pool(gain * plain), x)
        of_x.addcmul_(gradient, _per_voxel(scale * gain, x))
        found = (of_x.to(x.dtype), weighted.sum(0), plain.sum(0), None, None, None, None)
        return tuple(
            each if needed else None
            for each, needed in zip(found, ctx.needs_input_grad, strict=True)
        )


def _update_running(module: Any, mean: Any, variance: Any, count: int) -> None:
    momentum = module.momentum
    if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
        module.num_batches_tracked += 1
        count *= len(mean)
        momentum = 1 / int(module.num_batches_tracked) if momentum is None else momentum
    unbiased = variance * count / max(count - 1, 1)
    for running, now in ((module.running_mean, mean), (module.running_var, unbiased)):
        running.lerp_(now.mean(0).to(running.dtype), momentum or 0)


def _pool_of(module: Any, channels: int) -> Pool:
    if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
        return _over_batch
    return partial(_over_groups, groups=getattr(module, "num_groups", channels))


@uncompiled
def normalize(module: Any, group: Any, input: Any) -> Any:
    """The forward pass of a GroupNorm, InstanceNorm or BatchNorm."""
    ranks = Ranks(group)
    tracks = getattr(module, "track_running_stats", False)

    def describe() -> tuple[dict[str, object], Any]:
        shape = describe_tensor(input, "input", range(2, 5))
        channels = getattr(module, "num_channels", None) or module.num_features
        if input.dim() not in (4, 5) or input.shape[1] != channels:
            raise ValueError(
                f"input: is {shape}, but {module} needs a batch, {channels} channels "
                "and 2 or 3 more axes"
            )
        parameters = {
            name: describe_tensor(getattr(module, name), name) for name in ("weight", "bias")
        }
        common = {"function": module, "training": module.training, "input": shape, **parameters}
        return common, math.prod(input.shape[2:])

    counts = ranks.agree(describe)
    pool = _pool_of(module, input.shape[1])
    with torch.no_grad():
        if tracks and not module.training:
            mean, variance = module.running_mean[None].double(), module.running_var[None].double()
            pool = torch.zeros_like  # These statistics do not depend on the input.
        else:
            mean, variance = _statistics(input, counts, pool, ranks)
            if tracks:
                _update_running(module, mean, variance, sum(counts))
    scale = (variance + module.eps).rsqrt()
    return _Normalize.apply(
        input, module.weight, module.bias, mean, scale, lambda sums: pool(sums) / sum(counts), ranks
    )
