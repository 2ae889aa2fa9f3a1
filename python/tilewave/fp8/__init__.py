"""FP8 and block-scaled formats: quantisation, training and inference. See docs/fp8.md."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ._quantize import Quantized, dequantize, quantize
from ._recipes import MXFP8, NVFP4, BlockScaling, CurrentScaling, DelayedScaling, Format, Recipe

if TYPE_CHECKING:
    from ._autocast import active_recipe, autocast
    from ._convert import convert
    from ._inference import QuantizedLinear
    from ._training import Linear, Product

__all__ = [
    "MXFP8",
    "NVFP4",
    "BlockScaling",
    "CurrentScaling",
    "DelayedScaling",
    "Format",
    "Linear",
    "Product",
    "Quantized",
    "QuantizedLinear",
    "Recipe",
    "active_recipe",
    "autocast",
    "convert",
    "dequantize",
    "quantize",
]

# These need PyTorch, so each is imported when it is first used.
_MODULES = {"active_recipe": "._autocast", "autocast": "._autocast", "convert": "._convert"}
_MODULES |= {"QuantizedLinear": "._inference", "Linear": "._training", "Product": "._training"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_MODULES[name], __name__), name)
    return globals()[name]
