"""Two single-threaded ranks against one process, on one volume and on one sequence."""

from __future__ import annotations

import ctypes
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

import tilewave as tw
import tilewave.distributed as twd
from measure import alternate, median_ratio
from memory import peak_bytes
from tables import row, table

_M_MMAP_THRESHOLD = -3

# Makes the inputs for one process or for a rank, and gives the call, its inputs and its gradient.
Case = Callable[[bool], tuple[Callable[..., Any], list[Any], Any]]


def _layer(is_split: bool) -> tuple[Callable[..., Any], list[Any], Any]:
    sizes = (1, 64, 32 if is_split else 64, 64, 64)
    x, arriving, weight = (
        torch.randn(shape).to(memory_format=torch.channels_last_3d)
        for shape in (sizes, sizes, (64, 64, 3, 3, 3))
    )
    if is_split:
        return partial(twd.conv3d, padding=1, dim=2), [x, weight], arriving
    return partial(tw.conv3d, padding=1), [x, weight], arriving


def _attention(is_split: bool) -> tuple[Callable[..., Any], list[Any], Any]:
    *qkv, arriving = (torch.randn(1, 4096 if is_split else 8192, 8, 64) for _ in range(4))
    if is_split:
        return partial(twd.attention, causal=True, interleaved=True), qkv, arriving
    return partial(tw.attention, causal=True), qkv, arriving


CASES: dict[str, Case] = {
    "1x64x64x64x64->64, 3x3x3": _layer,
    "causal attention 1x8192x8x64": _attention,
}


def _pass(case: Case, is_split: bool, backward: bool) -> Callable[[], Any]:
    function, inputs, arriving = case(is_split)
    inputs = [each.requires_grad_(backward) for each in inputs]
    if backward:
        return lambda: torch.autograd.grad(function(*inputs), inputs, arriving)
    return lambda: function(*inputs)


def _until_both_end(call: Callable[[], Any], on_both: bool) -> Callable[[], None]:
    def run() -> None:
        if on_both or dist.get_rank() == 0:
            call()
        dist.barrier()

    return run


def _peak(case: Case, is_split: bool, backward: bool) -> int:
    """The most on either rank, with the inputs."""
    call = _pass(case, is_split, backward)
    _, inputs, arriving = case(is_split)
    held = sum(each.nbytes for each in inputs) + backward * arriving.nbytes
    call()  # The library then has its own fixed buffers.
    return int(twd.gather(torch.tensor([held + peak_bytes(call)]), 0).max())


def _rows() -> Iterator[tuple[str, Case, bool]]:
    for name, case in CASES.items():
        yield f"{name}, forward", case, False
        yield f"{name}, forward and backward", case, True


def _times(budget: float) -> Iterator[tuple[object, ...]]:
    for name, case, backward in _rows():
        whole, split = _pass(case, False, backward), _pass(case, True, backward)
        calls = [_until_both_end(*each) for each in ((whole, False), (split, True), (whole, True))]
        # Both ranks must take as many turns, so the budget sets a count and not a deadline.
        rounds = [alternate(calls, 0) for _ in range(max(round(budget / 2), 1))]
        one, two, twice = ([time for each in rounds for time in each[i]] for i in range(3))
        medians = (f"{statistics.median(times) * 1e3:.0f}" for times in (one, two))
        yield name, *medians, f"{median_ratio(one, two):.2f}", f"{2 * median_ratio(one, twice):.2f}"


def _sizes() -> Iterator[tuple[object, ...]]:
    # Or glibc would keep freed blocks resident, and they would count as tensors.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 16)
    for name, case, backward in _rows():
        whole, split = (_peak(case, is_split, backward) for is_split in (False, True))
        yield name, f"{whole / 2**20:.0f}", f"{split / 2**20:.0f}", f"{split / whole:.0%}"


def _rank(rank: int, store: str, rows: Callable[..., Any], *arguments: Any) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    for cells in rows(*arguments):
        if rank == 0:
            row(*cells)
    dist.destroy_process_group()


def two_ranks(budget: float) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        title = "Two ranks against one process, fp32, 1 thread each; the target is 1.7"
        table(title, "Case", "One ms", "Two ms", "Ratio", "Two separate processes")
        torch.multiprocessing.spawn(_rank, (f"{folder}/times", _times, budget), nprocs=2)
        table("Their peak memory in MiB; the target is 60%", "Case", "One", "A rank", "Share")
        torch.multiprocessing.spawn(_rank, (f"{folder}/sizes", _sizes), nprocs=2)
