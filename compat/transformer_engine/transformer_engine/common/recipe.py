"""Tilewave's recipes, under Transformer Engine's names and arguments."""

from __future__ import annotations

from typing import Any

from tilewave import fp8
from tilewave.fp8 import Format, Recipe

from .._options import require_off

__all__ = [
    "DelayedScaling",
    "Float8BlockScaling",
    "Float8CurrentScaling",
    "Format",
    "MXFP8BlockScaling",
    "NVFP4BlockScaling",
    "Recipe",
]


class DelayedScaling(fp8.DelayedScaling):
    def __init__(
        self,
        margin: float = 0,
        fp8_format: Format = Format.HYBRID,
        amax_history_len: int = 1024,
        amax_compute_algo: Any = "max",
        scaling_factor_compute_algo: Any = None,
        reduce_amax: bool = True,
        **more: Any,
    ) -> None:
        require_off(**more)
        algorithms = amax_compute_algo, scaling_factor_compute_algo
        super().__init__(margin, fp8_format, amax_history_len, *algorithms, reduce_amax)


class Float8CurrentScaling(fp8.CurrentScaling):
    def __init__(
        self, *, fp8_format: Format = Format.HYBRID, use_power_2_scales: bool = False, **more: Any
    ) -> None:
        require_off(**more)
        super().__init__(fp8_format, use_power_2_scales)


class Float8BlockScaling(fp8.BlockScaling):
    def __init__(
        self, *, fp8_format: Format = Format.E4M3, use_f32_scales: bool = False, **more: Any
    ) -> None:
        require_off(**more)
        super().__init__(fp8_format, power_of_two=not use_f32_scales)


class MXFP8BlockScaling(fp8.MXFP8):
    def __init__(self, margin: float = 0, fp8_format: Format = Format.E4M3, **more: Any) -> None:
        """A margin guards against stale amaxes, which this recipe does not have."""
        require_off(**more)
        super().__init__(fp8_format)


class NVFP4BlockScaling(fp8.NVFP4):
    def __init__(
        self,
        disable_rht: bool = False,
        disable_stochastic_rounding: bool = False,
        disable_2d_quantization: bool = False,
        fp4_format: Format = Format.E2M1,
        **more: Any,
    ) -> None:
        require_off(fp4_format=fp4_format is not Format.E2M1, **more)
        super().__init__(
            not disable_stochastic_rounding, not disable_rht, not disable_2d_quantization
        )
