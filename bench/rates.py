"""Rates of work: one layer's at two volumes, and indexing's beside the memory's."""

from __future__ import annotations

import statistics

import torch

import tilewave as tw
from cases import VOLUMES
from measure import (
    alternate,
    median_ratio,
    peak_bandwidth,
)
from operator_cases import indexing
from tables import label, row, table


def volumes(budget: float) -> None:
    """The calls alternate, since their rates are compared with one another."""
    torch.set_num_threads(1)
    table("One layer at two volumes, fp32, 1 thread", "Case", "GFLOP/s, as if direct", "Workspace")
    calls = {
        label(case, layout): call
        for case in VOLUMES
        for layout, call in case.make(torch.float32).ours.items()
    }
    times = alternate(list(calls.values()), budget)
    for (name, call), call_times in zip(calls.items(), times, strict=True):
        with tw.trace() as records:
            call()
        rate = sum(r["flops"] for r in records) / statistics.median(call_times)
        row(name, f"{rate / 1e9:.0f}", max(r["workspace"] for r in records))


def indexing_bandwidth(budget: float) -> None:
    torch.set_num_threads(1)
    columns = "Case", "PyTorch ms", "Tilewave ms", "Ratio", "Bandwidth", "Target"
    table("48 of 64x257x1024, fp32, 1 thread", *columns)
    for name, (ours, peer, moved) in indexing(64, 48, 257, 1024).items():
        times = alternate([peer, ours], budget)
        medians = [statistics.median(each) for each in times]
        share = moved / medians[1] / peak_bandwidth(1)
        row(
            name,
            *(f"{t * 1e3:.1f}" for t in medians),
            f"{median_ratio(*times):.2f}",
            f"{share:.0%}",
            "70%",
        )
