"""Times Tilewave against PyTorch, in Markdown tables. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path

import torch

import tilewave as tw
from calls import call_overhead, first_calls
from cases import GROUPS
from chart import draw_chart
from choice import untuned_against_tuned
from endurance import endurance
from gpu import against_gpu_peer
from logged import logged_groups
from low_precision import fp8_linear
from measure import cpu_model
from memory import attention_memory, swiglu_memory
from peers import against_peers, thread_scaling
from rates import indexing_bandwidth, volumes
from sixteen_bit import sixteen_bit
from split import two_ranks


def main() -> None:
    parts = [
        "first-call",
        "one-thread",
        "all-threads",
        "logged",
        "logged-all-threads",
        "scaling",
        "16-bit",
        "16-bit-peer",
        "fp8",
        "indexing",
        "volume",
        "memory",
        "endurance",
        "split",
        "overhead",
        "choice",
        "models",
        "gpu",
    ]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--group", default="", help="only the groups whose name contains this")
    parser.add_argument("--part", action="append", choices=parts, help="only these tables")
    parser.add_argument("--seconds", type=float, default=2, help="time for each case")
    parser.add_argument("--chart", type=Path, help="draw the one-thread means in this SVG file")
    arguments = parser.parse_args()
    groups = [group for group in GROUPS if arguments.group.lower() in group.name.lower()]
    if not groups and arguments.part != ["gpu"]:  # It has groups of its own.
        parser.error(f"--group: none of {[group.name for group in GROUPS]} matches")
    chosen, cores = arguments.part or parts, len(os.sched_getaffinity(0))
    if arguments.chart and "one-thread" not in chosen:
        parser.error("--chart: needs --part one-thread")

    print(f"{cpu_model()}; Tilewave {tw.__version__}; PyTorch {torch.__version__}")
    if "first-call" in chosen:
        first_calls(groups)
    if "one-thread" in chosen:
        means = against_peers(groups, 1, arguments.seconds)
        if arguments.chart:
            arguments.chart.write_text(draw_chart(means, cpu_model(), torch.__version__))
    if "all-threads" in chosen:
        against_peers(groups, cores, arguments.seconds)
    for part, threads in (("logged", 1), ("logged-all-threads", cores)):
        if part in chosen:
            against_peers(logged_groups(), threads, arguments.seconds)
    if "scaling" in chosen and cores > 1:
        thread_scaling(groups, arguments.seconds)
    if "16-bit" in chosen or "16-bit-peer" in chosen:
        sixteen_bit(groups, arguments.seconds, with_peer="16-bit-peer" in chosen)
    if "fp8" in chosen:
        fp8_linear(arguments.seconds)
    if "indexing" in chosen:
        indexing_bandwidth(arguments.seconds)
    if "volume" in chosen:
        volumes(arguments.seconds)
    if "memory" in chosen:
        attention_memory()
        swiglu_memory()
    if "endurance" in chosen:
        endurance()
    if "split" in chosen:
        two_ranks(arguments.seconds)
    if "overhead" in chosen:
        call_overhead()
    if "choice" in chosen:
        untuned_against_tuned(groups, arguments.seconds)
    if "models" in chosen:
        from models import whole_models  # Only now, since its libraries are slow to import.

        whole_models(arguments.seconds)
    if "gpu" in chosen:
        against_gpu_peer(arguments.group, arguments.seconds)


if __name__ == "__main__":
    # The figures are for default settings and an empty tuning database.
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"TILEWAVE_DB_PATH": folder, "TILEWAVE_CONFIG": os.devnull}
        main()
