"""Makes a model's layers work on shards."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from . import _conv
from ._grid import Axes, Grid
from ._norm import normalize
from ._ranks import Ranks

_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_NORMS = (nn.GroupNorm, nn.InstanceNorm2d, nn.InstanceNorm3d, nn.BatchNorm2d, nn.BatchNorm3d)


@dataclass(frozen=True)
class _Sharding:
    """What a converted layer refers to, in place of its own forward pass."""

    dim: Axes
    group: Any
    grid: Axes | None

    def __deepcopy__(self, memo: Any) -> _Sharding:
        return self  # A copy of the model keeps the group, which cannot be copied.

    def convolve(self, layer: Any, input: Any) -> Any:
        options = {
            name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups")
        }
        name = f"conv{'_transpose' if layer.transposed else ''}{len(layer.stride)}d"
        if layer.transposed:
            options["output_padding"] = layer.output_padding
        return getattr(_conv, name)(input, layer.weight, layer.bias, **options, **vars(self))

    def normalize(self, layer: Any, input: Any) -> Any:
        return normalize(layer, self.group, input)

    def sum_gradient(self, gradient: Any) -> Any:
        return Ranks(self.group).sum(gradient)

    def watch_parameters(self, model: Any, arguments: Any) -> None:
        """Sums the gradients that no converted layer does. It runs before each call, since a
        parameter may have been copied, replaced or unfrozen."""
        layers = (each for each in model.modules() if isinstance(each, _CONVOLUTIONS + _NORMS))
        summed = {parameter for layer in layers for parameter in layer.parameters()}
        for parameter in model.parameters():
            hooks = (parameter._backward_hooks or {}).values()
            if (
                parameter.requires_grad
                and parameter not in summed
                and self.sum_gradient not in hooks
            ):
                parameter.register_hook(self.sum_gradient)


def _require_convertible(name: str, layer: Any, kind: Any, sharding: _Sharding) -> None:
    name = name or "model"
    if "forward" in vars(layer):
        raise ValueError(
            f"{name}: is already converted, or something else has replaced its forward"
        )
    if type(layer).forward is not kind.forward or (
        getattr(type(layer), "_conv_forward", None) is not getattr(kind, "_conv_forward", None)
    ):
        raise TypeError(
            f"{name}: {type(layer).__name__} has a forward pass of its own; "
            "write it with the functions of tilewave.distributed"
        )
    if kind in _CONVOLUTIONS:
        if layer.padding_mode != "zeros":
            raise ValueError(f"{name}: padding_mode is {layer.padding_mode!r}, but must be 'zeros'")
        ranks = Ranks(sharding.group).count
        Grid.of(sharding.dim, sharding.grid, ranks, len(layer.stride) + 2, first_axis=2)


def convert(model: Any, *, dim: Axes, group: Any = None, grid: Axes | None = None) -> Any:
    """Changes the model in place, so that it takes and gives shards, and returns it.

    Convolutions exchange halos, and GroupNorm, InstanceNorm and BatchNorm take their statistics
    from all ranks. Every parameter's gradient is summed across the group. Other layers see only
    their own shard. The parameters and their names stay as they are.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: is {type(model).__name__}, but must be a torch.nn.Module")
    sharding = _Sharding(dim, group, grid)
    layers = []
    for name, module in model.named_modules():
        for kind in (*_CONVOLUTIONS, *_NORMS):
            if isinstance(module, kind):
                _require_convertible(name, module, kind, sharding)
                layers.append(module)
    for layer in layers:
        method = sharding.normalize if isinstance(layer, _NORMS) else sharding.convolve
        layer.forward = partial(method, layer)
    model.register_forward_pre_hook(sharding.watch_parameters)
    sharding.watch_parameters(model, ())  # For a program that calls only the model's parts.
    return model
