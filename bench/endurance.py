"""Resident memory over many calls of changing shapes, from several threads of a fresh process."""

from __future__ import annotations

import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor

import torch

import tilewave as tw
from memory import status_bytes
from tables import row, table

_THREADS, _STAGES, _CALLS = 4, 5, 100_000


def _call(draw: random.Random) -> None:
    """There are millions of these shapes, so nearly every call makes a plan."""
    a, b, c, d = (draw.randint(1, 40) for _ in range(4))
    dtype = draw.choice([torch.float32, torch.float16, torch.bfloat16])

    def ones(*shape: int) -> torch.Tensor:
        return torch.ones(shape, dtype=dtype)

    kind = draw.randrange(4)
    if kind == 0:
        first, expected = tw.matmul(ones(d, a, b), ones(b, c)), b
    elif kind == 1:
        first, expected = tw.conv1d(ones(1, a, 8 * c + d), ones(b, a, 3)), 3 * a
    elif kind == 2:
        first, expected = tw.conv2d(ones(1, a, c + 1, d + 1), ones(b, a, 2, 2)), 4 * a
    else:
        first, expected = tw.attention(ones(1, a, 2, c), ones(1, b, 1, c), ones(1, b, 1, d)), 1
    if abs(float(first.flatten()[0]) / expected - 1) > 0.01:
        raise AssertionError(f"call {kind} on {a, b, c, d} in {dtype} is wrong")


def _calls(seed: int) -> None:
    draw = random.Random(seed)
    for _ in range(_CALLS // _STAGES // _THREADS):
        _call(draw)


def _resident_after_each_stage() -> list[int]:
    sizes = []
    with ThreadPoolExecutor(_THREADS) as pool:
        for stage in range(_STAGES):
            list(pool.map(_calls, range(stage * _THREADS, (stage + 1) * _THREADS)))
            sizes.append(status_bytes("VmRSS"))
    return sizes


def endurance() -> None:
    counts = (f"{_CALLS // _STAGES * stage:,}" for stage in range(1, _STAGES + 1))
    table(f"Resident MiB after this many calls from {_THREADS} threads", *counts)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        row(*(f"{size / 2**20:.1f}" for size in pool.apply(_resident_after_each_stage)))
