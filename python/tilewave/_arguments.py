"""Checks of the plain numbers that the functions take."""

from __future__ import annotations

import operator
from typing import Any


def real(value: Any, name: str) -> float:
    if not isinstance(value, (int, float)) and not hasattr(value, "__float__"):
        raise TypeError(f"{name}: {value!r} is not a number")
    return float(value)


def whole(value: Any, name: str) -> int:
    if type(value) is int:  # torch.compile would compile again for each value that index() saw.
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: {value!r} is not a whole number") from None


def parse_seed(seed: Any) -> int | None:
    if seed is None:
        return None
    if not -(2**63) <= (value := whole(seed, "seed")) < 2**64:
        raise ValueError(f"seed: {value} does not fit in 64 bits")
    return (value + 2**63) % 2**64 - 2**63
