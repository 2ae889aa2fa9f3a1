"""What a call costs apart from its sums: its overhead, and being the first."""

from __future__ import annotations

import statistics
import timeit

import torch

from case import Group
from cases import TINY
from measure import (
    seconds,
)
from tables import row, table


def call_overhead() -> None:
    table("A call from Python on tiny tensors", "Case", "Tilewave µs", "PyTorch µs")
    for case in TINY:
        calls = case.make(torch.float32)
        pair = (next(iter(calls.ours.values())), calls.peer[0])
        row(
            case.name,
            *(f"{statistics.median(timeit.repeat(f, number=2000)) * 500:.1f}" for f in pair),
        )


def first_calls(groups: list[Group]) -> None:
    """Must come before any other call of these shapes."""
    torch.set_num_threads(1)
    # PyTorch imports modules for its own first backward pass.
    one = torch.ones(1, requires_grad=True)
    torch.autograd.grad(one * one, one, one)
    table(
        "First call on a new shape", "Group", "Worst first ms", "Second ms", "Within 1.2x + 20 ms"
    )
    for group in groups:
        pairs = [
            (seconds(call), seconds(call))
            for case in group.cases
            for call in case.make(torch.float32).ours.values()
        ]
        first, second = max(pairs, key=lambda pair: pair[0] - 1.2 * pair[1])
        met = "yes" if first <= 1.2 * second + 0.02 else "NO"
        row(group.name, f"{first * 1e3:.1f}", f"{second * 1e3:.1f}", met)
