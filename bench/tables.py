"""What the CPU's and the GPU's tables share."""

from __future__ import annotations

from typing import Any

import torch

import tilewave as tw
from case import Calls, Case

BOUNDS = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 6e-3}
HALF_TYPES = {"f16": torch.float16, "bf16": torch.bfloat16}


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def label(case: Case, layout: str) -> str:
    return f"{case.name}, {layout}" if layout else case.name


def relative_error(results: Any, expected: Any) -> float:
    if isinstance(results, tuple):
        return max(relative_error(*pair) for pair in zip(results, expected, strict=True))
    return float((results.double() - expected).norm() / expected.double().norm())


def check(calls: Calls, expected: Any, dtype: Any) -> float:
    """Compares with the peer's fp32 results, and returns the operations of a direct call."""
    for call in calls.ours.values():
        with tw.trace() as records:
            results = call()
        error = relative_error(results, expected)
        # The 16-bit inputs are rounded too, which the fp32 result does not see.
        if not error <= 2 * BOUNDS[dtype]:
            raise SystemExit(f"wrong result, with error {error:.2g}: {records[0]['problem']}")
    return float(sum(record["flops"] for record in records))
