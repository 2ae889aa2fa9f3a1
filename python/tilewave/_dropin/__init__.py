"""Taking the place of PyTorch's own kernels. Only the modules beneath this one import PyTorch."""

from __future__ import annotations

import importlib
import sys
from collections import Counter
from contextlib import suppress

# Calls by operator, and by why PyTorch ran them; no reason means that Tilewave did.
tally: Counter[tuple[str, str]] = Counter()


def enable(*, linear: bool = False) -> None:
    """Routes PyTorch's convolution and scaled_dot_product_attention through Tilewave, in every
    thread, and with `linear` its linear layers. PyTorch keeps the calls that Tilewave cannot serve.
    """
    # First, since TILEWAVE_ENABLE makes that import call this function.
    importlib.import_module("torch")
    from . import overrides

    overrides.install(linear)


def disable() -> None:
    """Undoes `enable`."""
    if "torch" in sys.modules:
        from . import overrides

        overrides.remove()


def summary() -> str:
    """A table of the calls that `enable` has seen: which library ran them, and why."""
    rows = [("operator", "calls", "ran in")]
    for (operator, reason), calls in sorted(tally.items()):
        rows.append((operator, str(calls), f"PyTorch: {reason}" if reason else "Tilewave"))
    width = max(len(row[0]) for row in rows)
    return "\n".join(f"{operator:{width}} {calls:>7}  {where}" for operator, calls, where in rows)


def register_with_transformers() -> None:
    with suppress(ImportError):  # An older transformers has no registry, and must still import.
        importlib.import_module("tilewave.transformers")
