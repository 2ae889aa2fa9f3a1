"""Times Tilewave against PyTorch on the GPU that PyTorch sees."""

from __future__ import annotations

import statistics
from contextlib import nullcontext

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from case import Call, Case, Group
from cases import GPU_GROUPS
from low_precision import scaled_products
from measure import alternate, median_ratio
from tables import HALF_TYPES, check, label, row, table

QUEUED = 10  # Calls between waits, so that launching overlaps running, as it does in a model.


def _queued(call: Call) -> Call:
    def run() -> None:
        for _ in range(QUEUED):
            call()
        torch.cuda.synchronize()

    run()  # The peer may search on its first call.
    return run


def _figures(ours: list[float], peer: list[float], flops: float, target: float) -> list[object]:
    seconds = statistics.median(ours) / QUEUED
    return [
        f"{statistics.median(peer) / QUEUED * 1e3:.3f}",
        f"{seconds * 1e3:.3f}",
        f"{flops / seconds / 1e12:.1f}",
        f"{median_ratio(peer, ours):.2f}",
        target if torch.version.cuda else "",
    ]


def _time_case(group: Group, case: Case, budget: float) -> None:
    expected = case.make(torch.float32).peer[0]()
    for name, dtype in HALF_TYPES.items():
        calls = case.make(dtype)
        flops = check(calls, expected, dtype)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION) if torch.version.cuda else nullcontext():
            times = alternate([*map(_queued, [*calls.ours.values(), *calls.peer])], budget)
        peer = min(times[len(calls.ours) :], key=statistics.median)
        for layout, ours in zip(calls.ours, times, strict=False):
            row(label(case, layout), name, *_figures(ours, peer, flops, group.target))


def _time_fp8(m: int, n: int, k: int, budget: float) -> None:
    ours, peer = scaled_products(m, n, k, torch.bfloat16)
    try:
        times = alternate([_queued(ours), _queued(peer)], budget)
    except RuntimeError as refusal:
        print(f"\nFP8 {m}x{n}x{k} has no peer on this GPU: {refusal}")
        return
    row(f"linear {m}x{n}x{k}", "e4m3", *_figures(times[0], times[1], 2 * m * n * k, 0.6))


def against_gpu_peer(group_name: str, budget: float) -> None:
    if not torch.cuda.is_available():
        print("\nPyTorch sees no GPU, so none was timed. ./dev kernels gives the counted figures.")
        return
    torch.backends.cudnn.benchmark = True
    columns = "Case", "Type", "PyTorch ms", "Tilewave ms", "TFLOP/s", "Ratio", "Target"
    table(torch.cuda.get_device_name(), *columns)
    with torch.device("cuda"):
        for group in GPU_GROUPS:
            for case in group.cases if group_name.lower() in group.name.lower() else []:
                _time_case(group, case, budget)
        for m in (16, 8192) if group_name.lower() in "fp8 linear" else ():
            _time_fp8(m, 8192, 8192, budget)
