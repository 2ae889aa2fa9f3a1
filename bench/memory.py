"""What attention takes beyond its inputs and results, by a fresh process's resident memory."""

from __future__ import annotations

import ctypes
import multiprocessing
import re
from pathlib import Path

import torch

import tilewave as tw
from tables import row, table

_HEADS, _WIDTH = 2, 64


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def _extra_bytes(tokens: int) -> tuple[int, int]:
    """After the forward pass, and after the backward pass too."""
    torch.set_num_threads(1)
    one = torch.ones(1, 1, 1, 1, requires_grad=True)
    torch.autograd.grad(tw.attention(one, one, one), one, one)  # Loads the code.
    *qkv, arriving = (torch.randn(1, tokens, _HEADS, _WIDTH, requires_grad=True) for _ in range(4))
    # Freed memory would hide new, and an earlier peak a later one.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    output = tw.attention(*qkv, causal=True)
    forward = _status("VmHWM") - before - output.nbytes
    torch.autograd.grad(output, qkv, arriving)
    return forward, _status("VmHWM") - before - 4 * output.nbytes


def attention_memory() -> None:
    title = f"Causal attention's extra memory in MiB, {_HEADS} heads of {_WIDTH}, fp32, 1 thread"
    table(title, "Tokens", "Forward", "With backward", "The scores would take")
    for tokens in (4096, 40960):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            sizes = (*pool.apply(_extra_bytes, (tokens,)), 4 * _HEADS * tokens**2)
        row(tokens, *(f"{size / 2**20:.1f}" for size in sizes))
