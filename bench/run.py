"""Times Tilewave against PyTorch, in Markdown tables. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import timeit
from pathlib import Path

import torch

import tilewave as tw
from case import Call, Group
from cases import GROUPS, TINY, VOLUMES
from chart import draw_chart
from choice import untuned_against_tuned
from endurance import endurance
from gpu import against_gpu_peer
from logged import logged_groups
from low_precision import fp8_linear
from measure import (
    SLOW_SECONDS,
    alternate,
    capped_seconds,
    cpu_model,
    median_ratio,
    peak_bandwidth,
    seconds,
)
from memory import attention_memory, swiglu_memory
from operator_cases import indexing
from peers import against_peers, thread_scaling
from split import two_ranks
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


def main() -> None:
    parts = ["first-call", "one-thread", "all-threads", "logged", "logged-all-threads"]
    parts += [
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
    if not groups:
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
