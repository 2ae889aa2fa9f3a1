"""Timing: pairs of calls, and the machine's limits."""

from __future__ import annotations

import ctypes
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

SLOW_SECONDS = 2.0

_LIMITS = ctypes.CDLL(str(Path(__file__).parents[1] / "build/release/lib/libtilewave_limits.so"))
_LIMITS.multiply_add_loop.restype = _LIMITS.read_loop.restype = ctypes.c_int64
_LIMITS.multiply_add_loop.argtypes = [ctypes.c_int64]
_LIMITS.read_loop.argtypes = [ctypes.c_void_p, ctypes.c_int64]


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def alternate(
    calls: Sequence[Callable[[], Any]], budget: float, least_rounds: int = 7
) -> list[list[float]]:
    """Each call's times, taken in turns so that a slow spell of the machine hits them all."""
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + budget
    while len(rounds) < least_rounds or (time.perf_counter() < deadline and len(rounds) < 200):
        rounds.append([seconds(call) for call in calls])
    return [list(times) for times in zip(*rounds, strict=True)]


def capped_seconds(call: Callable[[], Any]) -> float:
    """The best of up to three times, or SLOW_SECONDS. Some of the peer's 16-bit calls take minutes,
    so they run in a child process that can be stopped."""
    reader, writer = multiprocessing.Pipe(duplex=False)

    def report() -> None:
        for _ in range(3):
            writer.send(seconds(call))

    child = multiprocessing.get_context("fork").Process(target=report)
    child.start()
    times = [SLOW_SECONDS]
    while len(times) <= 3 and reader.poll(SLOW_SECONDS):
        times.append(reader.recv())
    child.kill()
    child.join()
    return min(times)


def median_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


def _on_threads(loop: Callable[[int], int], threads: int) -> Callable[[], int]:
    pool = ThreadPoolExecutor(threads)
    return (lambda: loop(0)) if threads == 1 else lambda: sum(pool.map(loop, range(threads)))


def peak_loop(threads: int) -> Callable[[], int]:
    """Runs at the FMA peak, long enough to hide the threads' waking, and returns its operations."""
    return _on_threads(
        lambda _: int(_LIMITS.multiply_add_loop(10_000_000 * min(threads**2, 8))), threads
    )


def peak_bandwidth(threads: int) -> float:
    parts = torch.ones(1 << 27).chunk(threads)
    read = _on_threads(
        lambda i: int(_LIMITS.read_loop(parts[i].data_ptr(), len(parts[i]))), threads
    )
    return read() / statistics.median(seconds(read) for _ in range(7))


def cpu_model() -> str:
    fields = [line.split(":", 1) for line in Path("/proc/cpuinfo").read_text().splitlines()]
    info = {field[0].strip(): field[-1].strip() for field in fields}
    name = info.get("model name", "unknown CPU")
    amx = ", with AMX, which only the peer uses" if "amx_tile" in info.get("flags", "") else ""
    return f"{name} (family {info.get('cpu family', '?')}, model {info.get('model', '?')}){amx}"
