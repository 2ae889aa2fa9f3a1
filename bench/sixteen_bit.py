"""fp16 and bf16, against our own fp32 and against PyTorch."""

from __future__ import annotations

import statistics

import torch

from case import Call, Group
from measure import (
    SLOW_SECONDS,
    alternate,
    capped_seconds,
    median_ratio,
)
from tables import HALF_TYPES, check, label, row, table


def _fastest(calls: list[Call]) -> tuple[float, Call]:
    return min(((capped_seconds(call), call) for call in calls), key=lambda pair: pair[0])


def _ratio_to_slow_peer(peer: tuple[float, Call], ours: Call, times: list[float]) -> str:
    """Only a close result needs the two to alternate."""
    best, call = peer
    ratio = best / statistics.median(times)
    if best >= SLOW_SECONDS:
        return f"over {ratio:.1f}"
    return f"{ratio if ratio > 3 else median_ratio(*alternate([call, ours], 0.5)):.1f}"


def sixteen_bit(groups: list[Group], budget: float, with_peer: bool) -> None:
    torch.set_num_threads(1)
    columns = [f"{name} {what}" for what in ("rate of fp32", "ratio") for name in HALF_TYPES]
    table("16-bit types, 1 thread", "Case", *columns[: 4 if with_peer else 2])
    for case in (case for group in groups for case in group.cases):
        full = case.make(torch.float32)
        halves = [case.make(dtype) for dtype in HALF_TYPES.values()]
        expected = full.peer[0]()
        for calls, dtype in zip(halves, HALF_TYPES.values(), strict=True):
            check(calls, expected, dtype)
        peers = [_fastest(calls.peer) for calls in halves if with_peer]
        for layout, call in full.ours.items():
            ours = [calls.ours[layout] for calls in halves]
            fp32, *times = alternate([call, *ours], budget)
            rates = [f"{median_ratio(fp32, half):.0%}" for half in times]
            row(label(case, layout), *rates, *map(_ratio_to_slow_peer, peers, ours, times))
