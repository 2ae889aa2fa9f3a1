"""The recipes: which types, blocks and scales each operand of a linear layer gets."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._arguments import real, whole
from .._layout import E2M1, E4M3, E8M0, FP8
from .._quantize_problem import Scheme

_E4M3, _E5M2 = FP8[:2]  # Within Format, the plain names are its own members.


class Format(enum.Enum):
    """The types of the forward pass's operands, and of gradients."""

    E4M3 = (_E4M3, _E4M3)
    E5M2 = (_E5M2, _E5M2)
    HYBRID = (_E4M3, _E5M2)
    E2M1 = (E2M1, E2M1)


class Role(enum.IntEnum):
    INPUT = 0
    WEIGHT = 1
    GRADIENT = 2


class Recipe:
    fp8_format: Format

    def __post_init__(self) -> None:
        given: Any = self.fp8_format
        found = Format.__members__.get(given.upper()) if isinstance(given, str) else given
        if not isinstance(found, Format) or found is Format.E2M1:
            raise ValueError(f"fp8_format: is {given!r}, but must be E4M3, E5M2 or HYBRID")
        object.__setattr__(self, "fp8_format", found)

    def scheme(self, role: Role) -> Scheme:
        return Scheme(self.fp8_format.value[1 if role is Role.GRADIENT else 0])


def _require_positive(value: Any, name: str) -> None:
    if whole(value, name) < 1:
        raise ValueError(f"{name}: is {value}, but must be at least 1")


@dataclass(frozen=True)
class DelayedScaling(Recipe):
    """One scale for each tensor, from the amaxes of earlier steps, so that a cast is one pass.

    `amax_compute_algo` is "max", "most_recent", or a function of the history, whose first row is
    the newest. `scaling_factor_compute_algo(amax, scale, fp8_max, recipe)` gives the factor that
    values are multiplied by before the cast, as in Transformer Engine.
    """

    margin: float = 0
    fp8_format: Format = Format.HYBRID
    amax_history_len: int = 1024
    amax_compute_algo: str | Callable[[Any], Any] = "max"
    scaling_factor_compute_algo: Callable[..., Any] | None = None
    reduce_amax: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_positive(self.amax_history_len, "amax_history_len")
        if not math.isfinite(real(self.margin, "margin")) or abs(self.margin) > 126:
            raise ValueError(f"margin: is {self.margin}, but must be from -126 to 126")
        algorithm = self.amax_compute_algo
        if not callable(algorithm) and algorithm not in ("max", "most_recent"):
            raise ValueError(
                f"amax_compute_algo: is {algorithm!r}, not 'max', 'most_recent' or a function"
            )


@dataclass(frozen=True)
class CurrentScaling(Recipe):
    """One scale for each tensor, from its own amax."""

    fp8_format: Format = Format.HYBRID
    power_of_two: bool = False

    def scheme(self, role: Role) -> Scheme:
        return Scheme(super().scheme(role).dtype, power_of_two=bool(self.power_of_two))


@dataclass(frozen=True)
class BlockScaling(Recipe):
    """A float32 scale for each run of `block_size` values, and for each such square of weights."""

    fp8_format: Format = Format.E4M3
    block_size: int = 128
    power_of_two: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_positive(self.block_size, "block_size")

    def scheme(self, role: Role) -> Scheme:
        block = (self.block_size if role is Role.WEIGHT else 1, self.block_size)
        return Scheme(super().scheme(role).dtype, block, power_of_two=bool(self.power_of_two))


@dataclass(frozen=True)
class MXFP8(Recipe):
    """A power of two, in one byte, for each 32 values along the sum."""

    fp8_format: Format = Format.E4M3

    def scheme(self, role: Role) -> Scheme:
        return Scheme(super().scheme(role).dtype, (1, 32), E8M0)


@dataclass(frozen=True)
class NVFP4(Recipe):
    """E2M1 values, with an E4M3 scale for each 16 and a float32 one for the tensor.

    Gradients round stochastically, the weight gradient's operands go through a Hadamard transform,
    and weights are scaled in squares, so that both passes see the same ones.
    """

    stochastic_rounding: bool = True
    hadamard: bool = True
    square_weight_blocks: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "fp8_format", Format.E2M1)

    def scheme(self, role: Role) -> Scheme:
        if role is Role.WEIGHT:
            return Scheme(E2M1, (16 if self.square_weight_blocks else 1, 16), E4M3)
        stochastic = role is Role.GRADIENT and bool(self.stochastic_rounding)
        return Scheme(E2M1, (1, 16), E4M3, stochastic=stochastic, hadamard=bool(self.hadamard))


def require_recipe(recipe: Any) -> None:
    if recipe is not None and not isinstance(recipe, Recipe):
        raise TypeError(f"recipe: is {recipe!r}, but must be a recipe such as fp8.MXFP8()")
