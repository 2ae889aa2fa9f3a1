"""Turning FP8 on, and asking whether that can be done."""

from __future__ import annotations

from typing import Any

import torch.utils.checkpoint

from tilewave import fp8

from .._options import require_off


def autocast(
    enabled: bool = True,
    calibrating: bool = False,
    recipe: fp8.Recipe | None = None,
    amax_reduction_group: Any = None,
) -> Any:
    return fp8.autocast(
        enabled, recipe=recipe, amax_reduction_group=amax_reduction_group, calibrating=calibrating
    )


def fp8_autocast(
    enabled: bool = True,
    calibrating: bool = False,
    fp8_recipe: fp8.Recipe | None = None,
    fp8_group: Any = None,
) -> Any:
    return autocast(enabled, calibrating, fp8_recipe, fp8_group)


def checkpoint(
    function: Any,
    *args: Any,
    use_reentrant: bool = True,
    distribute_saved_activations: bool = False,
    get_rng_state_tracker: Any = None,
    tp_group: Any = None,
    **kwargs: Any,
) -> Any:
    """PyTorch's own, under which these layers repeat themselves exactly."""
    require_off(distribute_saved_activations=distribute_saved_activations, tp_group=tp_group)
    return torch.utils.checkpoint.checkpoint(
        lambda *inputs: function(*inputs, **kwargs), *args, use_reentrant=use_reentrant
    )


def check_fp8_support() -> tuple[bool, str]:
    """Every recipe runs on every device, by conversion where it has no instructions."""
    return True, ""


def is_fp8_available(return_reason: bool = False) -> bool | tuple[bool, str]:
    return check_fp8_support() if return_reason else True


check_mxfp8_support = check_nvfp4_support = check_fp8_block_scaling_support = check_fp8_support
is_mxfp8_available = is_nvfp4_available = is_fp8_block_scaling_available = is_fp8_available


class FP8GlobalStateManager:
    is_fp8_available = is_mxfp8_available = staticmethod(check_fp8_support)

    @staticmethod
    def is_fp8_enabled() -> bool:
        return fp8.active_recipe() is not None

    @staticmethod
    def get_fp8_recipe() -> fp8.Recipe:
        return fp8.active_recipe() or fp8.DelayedScaling()
