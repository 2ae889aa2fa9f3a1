"""How far the untuned choice of solver is from the tuned one."""

from __future__ import annotations

import json
import math
import re
import statistics
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

import tilewave as tw
from case import Group
from tables import row, table

LOGGED_COMMANDS = Path(__file__).parents[2] / "shared/problems/miopen-commands.txt"
SPREAD = 60
MOST_FLOPS, MOST_ELEMENTS = 2e10, 3e7
MOST_MEAN, MOST_WORST = 1.1, 1.5


def _tilewave(command: str, lines: Iterable[str], *flags: str) -> list[Any]:
    arguments = ["tilewave", command, "--json", "--device=cpu", "--threads=1", *flags, "-"]
    result = subprocess.run(arguments, input="\n".join(lines), capture_output=True, text=True)
    return [json.loads(line) for line in result.stdout.splitlines()]


def _benchmark_problems(groups: list[Group]) -> list[str]:
    with tw.trace() as records:
        for case in (case for group in groups for case in group.cases):
            for call in case.make(torch.float32).ours.values():
                call()
    return [record["problem"] for record in records]


def _logged_problems() -> list[str]:
    """Evenly spaced, with the batch cut to what one core can time."""
    lines = []
    for record in _tilewave("explain", [LOGGED_COMMANDS.read_text()]):
        elements = math.prod(record["input"]) + math.prod(record["output"])
        share = min(MOST_FLOPS / max(record["flops"], 1), MOST_ELEMENTS / max(elements, 1), 1)
        batch = min(int(record["input"][0] * share), 8)
        if record["solver"] and batch > 0:
            lines.append(re.sub(r"input=\d+", f"input={batch}", record["problem"]))
    lines = list(dict.fromkeys(lines))
    return [lines[i * len(lines) // SPREAD] for i in range(SPREAD)]


def untuned_against_tuned(groups: list[Group], budget: float) -> None:
    sets = {"The benchmark's cases": _benchmark_problems(groups)}
    if LOGGED_COMMANDS.exists():
        sets["Logged MIOpen commands"] = _logged_problems()
    columns = "Problems", "Count", "Mean", "Worst", "Met", "The worst"
    table("The untuned choice's time over the tuned one's, 1 thread", *columns)
    for name, lines in sets.items():
        with tempfile.TemporaryDirectory() as folder:
            records = _tilewave(
                "tune", lines, f"--db_path={folder}", f"--tune_seconds={4 * budget}"
            )
        tuned = [record for record in records if record["ok"]]
        mean = statistics.mean(record["gain"] for record in tuned)
        worst = max(tuned, key=lambda record: float(record["gain"]))
        met = "yes" if mean <= MOST_MEAN and worst["gain"] <= MOST_WORST else "NO"
        count = f"{len(tuned)} of {len(records)}"
        row(name, count, f"{mean:.2f}", f"{worst['gain']:.2f}", met, worst["problem"])
