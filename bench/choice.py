"""How far the untuned choice of solver is from the tuned one."""

from __future__ import annotations

import statistics
import tempfile

import torch

import tilewave as tw
from case import Group
from logged import LOGGED_COMMANDS, logged_problems, run_command, spread
from tables import row, table

SPREAD = 60
MOST_FLOPS = 2e10
MOST_MEAN, MOST_WORST = 1.1, 1.5


def _benchmark_problems(groups: list[Group]) -> list[str]:
    with tw.trace() as records:
        for case in (case for group in groups for case in group.cases):
            for call in case.make(torch.float32).ours.values():
                call()
    return [record["problem"] for record in records]


def untuned_against_tuned(groups: list[Group], budget: float) -> None:
    sets = {"The benchmark's cases": _benchmark_problems(groups)}
    if LOGGED_COMMANDS.exists():
        sets["Logged MIOpen commands"] = spread(logged_problems(MOST_FLOPS), SPREAD)
    columns = "Problems", "Count", "Mean", "Worst", "Met", "The worst"
    table("The untuned choice's time over the tuned one's, 1 thread", *columns)
    for name, lines in sets.items():
        with tempfile.TemporaryDirectory() as folder:
            records = run_command(
                "tune", lines, f"--db_path={folder}", f"--tune_seconds={4 * budget}"
            )
        tuned = [record for record in records if record["ok"]]
        mean = statistics.mean(record["gain"] for record in tuned)
        worst = max(tuned, key=lambda record: float(record["gain"]))
        met = "yes" if mean <= MOST_MEAN and worst["gain"] <= MOST_WORST else "NO"
        count = f"{len(tuned)} of {len(records)}"
        row(name, count, f"{mean:.2f}", f"{worst['gain']:.2f}", met, worst["problem"])
