"""The main tables: fp32 against PyTorch and oneDNN, and two threads against one."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

import onednn
from case import Call, Case, Group
from measure import alternate, median_ratio, peak_bandwidth, peak_loop, seconds
from tables import BOUNDS, check, label, relative_error, row, table

LEAST_RATIO, TWO_THREAD_TARGET = 0.95, 1.8
LARGE_SECONDS = 0.05
_NOT_IN_HEADLINE = ("matmul", "linear", "SwiGLU")

Ratios = dict[tuple[str, str], list[float]]  # By group and layout.


@contextmanager
def _second_peer(case: Case, expected: Any) -> Iterator[list[Call]]:
    if case.layer is None or not onednn.is_present():
        yield []
        return
    with onednn.Convolution(case.layer) as convolution:
        if not relative_error(convolution.results(), expected) <= 10 * BOUNDS[torch.float32]:
            raise SystemExit(f"oneDNN was given another problem than {case.name}")
        yield [convolution.run]


def _group_table(groups: list[Group], threads: int, ratios: Ratios, direct: Ratios) -> None:
    columns = "Group", "Geometric mean", "Lowest", "Target", "Met", "Against oneDNN"
    table(f"Groups, {threads} thread(s)", *columns)
    targets = {group.name: group.target for group in groups}
    for (name, layout), found in ratios.items():
        mean, second = statistics.geometric_mean(found), direct.get((name, layout))
        row(
            f"{name}, {layout}" if layout else name,
            f"{mean:.2f}",
            f"{min(found):.2f}",
            targets[name],
            "yes" if mean >= targets[name] and min(found) >= LEAST_RATIO else "NO",
            f"{statistics.geometric_mean(second):.2f}" if second else "",
        )


def against_peers(groups: list[Group], threads: int, budget: float) -> dict[str, list[float]]:
    """Returns each group's ratios to PyTorch, in whichever of our layouts has the lower mean."""
    if not groups:
        return {}
    torch.set_num_threads(threads)
    ratios: Ratios = defaultdict(list)
    direct: Ratios = defaultdict(list)
    bandwidth, peak = peak_bandwidth(threads), peak_loop(threads)
    peak_operations, peak_times = peak(), []
    columns = "PyTorch ms", "Tilewave ms", "Ratio", "Against oneDNN", "FMA peak", "Bandwidth"
    table(f"fp32, {threads} thread(s)", "Case", *columns)
    for name, case in ((group.name, case) for group in groups for case in group.cases):
        calls = case.make(torch.float32)
        expected, count = calls.peer[0](), len(calls.ours)
        flops = check(calls, expected, torch.float32)
        with _second_peer(case, expected) as second:
            times = alternate([*calls.ours.values(), *calls.peer, *second], budget)
        second_times = times.pop() if second else None
        # Apart from the ratios, since the call after the peak loop finds the caches cold.
        limit, *beside_limit = alternate([peak, *calls.ours.values()], 0, least_rounds=3)
        peak_times += limit
        peer = min(times[count:], key=statistics.median)
        for layout, ours, again in zip(calls.ours, times, beside_limit, strict=False):
            key, median = (name, layout), statistics.median(ours)
            ratios[key].append(median_ratio(peer, ours))
            if second_times:
                direct[key].append(median_ratio(second_times, ours))
            row(
                label(case, layout),
                f"{statistics.median(peer) * 1e3:.2f}",
                f"{median * 1e3:.2f}",
                f"{ratios[key][-1]:.2f}",
                f"{direct[key][-1]:.2f}" if second_times else "",
                f"{flops / peak_operations * median_ratio(limit, again):.0%}",
                f"{calls.bytes / median / bandwidth:.0%}",
            )
    rate = peak_operations / statistics.median(peak_times)
    print(f"\nLimits: {rate / 1e9:.0f} GFLOP/s and {bandwidth / 1e9:.0f} GB/s.")
    _group_table(groups, threads, ratios, direct)

    worse = {
        group.name: min(
            (found for (name, _), found in ratios.items() if name == group.name),
            key=statistics.geometric_mean,
        )
        for group in groups
    }
    if cases := headline_ratios(worse):
        mean = statistics.geometric_mean(cases)
        print(f"\nOver {len(cases)} convolution and attention cases: {mean:.2f}.")
    return worse


def headline_ratios(groups: dict[str, list[float]]) -> list[float]:
    kept = (name for name in groups if not any(word in name for word in _NOT_IN_HEADLINE))
    return [ratio for name in kept for ratio in groups[name]]


def _on_threads(threads: int, call: Call) -> None:
    torch.set_num_threads(threads)
    call()


def thread_scaling(groups: list[Group], budget: float) -> None:
    """The peak loop takes turns with each case, since what two threads can gain keeps changing."""
    columns = "Case", "Gain", "The peak loop's", f"Met {TWO_THREAD_TARGET}"
    table(f"Two threads against one, on cases of {LARGE_SECONDS * 1e3:.0f} ms or more", *columns)
    loops = [peak_loop(1), peak_loop(2)]
    work = loops[1]() / loops[0]()
    for case in (case for group in groups for case in group.cases):
        layout, call = next(iter(case.make(torch.float32).ours.items()))
        calls = [partial(_on_threads, threads, call) for threads in (1, 2)]
        if min(seconds(calls[0]), seconds(calls[0])) < LARGE_SECONDS:
            continue
        one, two, loop_one, loop_two = alternate([*calls, *loops], budget)
        gain, allowed = median_ratio(one, two), work * median_ratio(loop_one, loop_two)
        verdict = "NO" if allowed >= TWO_THREAD_TARGET else "the machine is busy"
        met = "yes" if gain >= TWO_THREAD_TARGET else verdict
        row(label(case, layout), f"{gain:.2f}", f"{allowed:.2f}", met)
