"""Times FP8 linear layers, whose peers are other operations than their own."""

from __future__ import annotations

import statistics
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import tilewave as tw
from case import Call, Calls, random_tensors
from measure import alternate, median_ratio
from tables import check, row, table
from tilewave import fp8

_WEIGHTS = {
    "E4M3 by row": None,
    "E4M3 by 128x128": fp8.BlockScaling(),
    "MXFP8": fp8.MXFP8(),
    "NVFP4": fp8.NVFP4(),
}


def scaled_products(m: int, n: int, k: int, dtype: Any) -> tuple[Call, Call]:
    """Ours, which is checked, and PyTorch's, on E4M3 with one scale for each operand."""
    a, b = (fp8.quantize(x) for x in random_tensors(torch.float32, (m, k), (n, k)))
    arguments = a.data, b.data.T, a.scale.reshape(()), b.scale.reshape(())
    ours, peer = (partial(f, *arguments, out_dtype=dtype) for f in (tw.scaled_mm, torch._scaled_mm))
    check(Calls({"": ours}, [], 0), a.dequantize() @ b.dequantize().T, dtype)
    return ours, peer


def _compare(name: str, ours: Call, peer: Call, target: float | str, budget: float) -> float:
    times = alternate([peer, ours], budget)
    medians = (f"{statistics.median(each) * 1e3:.2f}" for each in times)
    row(name, *medians, f"{median_ratio(*times):.2f}", target)
    return median_ratio(*times)


def fp8_linear(budget: float) -> None:
    torch.set_num_threads(1)
    table("FP8, 1 thread", "Case, and its peer", "Peer ms", "Tilewave ms", "Ratio", "Target")
    ratios = []
    for m in (1, 16):
        pair = scaled_products(m, 4096, 4096, torch.float32)
        ratios.append(_compare(f"{m}x4096x4096, torch._scaled_mm", *pair, "", budget))
    row("Their geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}", 22)

    x, weight, square = random_tensors(torch.float32, (1, 4096), (4096, 4096), (2048, 2048))
    in_fp32 = partial(functional.linear, x, weight)
    ours = scaled_products(1, 4096, 4096, torch.float32)[0]
    _compare("1x4096x4096, PyTorch's fp32 linear", ours, in_fp32, 1.3, budget)
    for name, recipe in _WEIGHTS.items():
        layer = partial(fp8.QuantizedLinear(weight, recipe=recipe).forward, x)
        _compare(f"A layer in {name}, the same", layer, in_fp32, "", budget)

    ours = scaled_products(2048, 2048, 2048, torch.float32)[0]
    _compare("2048x2048x2048, our fp32", ours, partial(tw.linear, square, square), 0.9, 4 * budget)
