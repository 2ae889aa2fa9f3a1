"""The classes that `op=` takes. Tilewave chooses its own kernel, so they only describe it."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

import torch


class AttentionOpBase:
    NAME = "tilewave"
    SUPPORTED_DEVICES = frozenset({"cpu", "cuda"})
    # diffusers takes the first for a trial call.
    SUPPORTED_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
    SUPPORTED_MAX_K = 4096
    SUPPORTS_DROPOUT = SUPPORTS_CUSTOM_SCALE = SUPPORTS_DIFFERENT_VALUE_EMBED = True
    SUPPORTS_OUTPUT_DTYPE = SUPPORTS_PARTIAL = SUPPORTS_BMGHK = True
    VARLEN_LSE_PACKED = True

    @classmethod
    def is_available(cls) -> bool:
        return True


class AttentionFwOpBase(AttentionOpBase):
    pass


class AttentionBwOpBase(AttentionOpBase):
    SUPPORTS_ATTN_BIAS_GRAD = True


AttentionOp = tuple[type[AttentionFwOpBase] | None, type[AttentionBwOpBase] | None]


def kernel_module(name: str) -> Any:
    """Stands for a module such as xformers.ops.fmha.cutlass, which holds a FwOp and a BwOp."""
    module = ModuleType(f"{__package__}.{name}")
    for op, base, direction in (("FwOp", AttentionFwOpBase, "F"), ("BwOp", AttentionBwOpBase, "B")):
        members = {"NAME": f"{name}{direction}@tilewave", "__module__": module.__name__}
        setattr(module, op, type(op, (base,), members))
    sys.modules[module.__name__] = module
    return module
