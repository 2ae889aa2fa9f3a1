"""What attention and SwiGLU take beyond their inputs, by a fresh process's resident memory."""

from __future__ import annotations

import ctypes
import multiprocessing
import re
from collections.abc import Callable
from pathlib import Path

import torch

import tilewave as tw
from operator_cases import plain_swiglu, swiglu_tensors
from tables import row, table

_HEADS, _WIDTH = 2, 64


def status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def _start_peak() -> int:
    # Freed memory would hide new, and an earlier peak a later one.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return status_bytes("VmRSS")


def peak_bytes(call: Callable[[], object]) -> int:
    before = _start_peak()
    call()
    return status_bytes("VmHWM") - before


def _extra_bytes(tokens: int) -> tuple[int, int]:
    """After the forward pass, and after the backward pass too."""
    torch.set_num_threads(1)
    one = torch.ones(1, 1, 1, 1, requires_grad=True)
    torch.autograd.grad(tw.attention(one, one, one), one, one)  # Loads the code.
    *qkv, arriving = (torch.randn(1, tokens, _HEADS, _WIDTH, requires_grad=True) for _ in range(4))
    before = _start_peak()
    output = tw.attention(*qkv, causal=True)
    forward = status_bytes("VmHWM") - before - output.nbytes
    torch.autograd.grad(output, qkv, arriving)
    return forward, status_bytes("VmHWM") - before - 4 * output.nbytes


def attention_memory() -> None:
    title = f"Causal attention's extra memory in MiB, {_HEADS} heads of {_WIDTH}, fp32, 1 thread"
    table(title, "Tokens", "Forward", "With backward", "The scores would take")
    for tokens in (4096, 40960):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            sizes = (*pool.apply(_extra_bytes, (tokens,)), 4 * _HEADS * tokens**2)
        row(tokens, *(f"{size / 2**20:.1f}" for size in sizes))


def _swiglu_peak(is_ours: bool, rows: int) -> int:
    torch.set_num_threads(1)
    function, tensors = (
        tw.swiglu if is_ours else plain_swiglu,
        swiglu_tensors(torch.float32, rows, 1024, 4096),
    )
    function(*tensors)  # Each library then has its own fixed buffers.
    return peak_bytes(lambda: function(*tensors))


def swiglu_memory() -> None:
    title = "SwiGLU's peak inference memory in MiB, 1024->4096, fp32"
    table(title, "Rows", "PyTorch", "Tilewave", "Share", "Target")
    for rows in (512, 4096):
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            peer, ours = (pool.apply(_swiglu_peak, (is_ours, rows)) for is_ours in (False, True))
        row(rows, f"{peer / 2**20:.1f}", f"{ours / 2**20:.1f}", f"{ours / peer:.0%}", "60%")
