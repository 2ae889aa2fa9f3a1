"""Runs aligned problems in the emulator, which counts their global loads and LDS accesses."""

from __future__ import annotations

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy

import tilewave as tw


@dataclass(frozen=True)
class Launch:
    kernel: str
    workgroups: int
    compute_units: int
    loaded: int  # Bytes, as are the next three.
    loaded_in_chunks: int
    used: int
    fetched: int
    lds_cycles: int
    lds_conflicts: int


def _run_large_problems(dtype: Any) -> None:
    """Each is large enough to get the kernel that carries most of the work."""

    def zeros(*shape: int) -> Any:
        return numpy.zeros(shape, dtype)

    rows, columns = zeros(8192, 128), zeros(128, 8192)
    for a in (rows, columns.T):
        for b in (columns, rows.T):
            tw.matmul(a, b)
    image, filters = zeros(4, 128, 128, 64), zeros(256, 3, 3, 64)
    tw.conv2d(image.transpose(0, 3, 1, 2), filters.transpose(0, 3, 1, 2), padding=1)
    for width in (64, 128):
        q = zeros(16, 256, 32, width)
        tw.attention(q, q, q)


def _run_decode() -> None:
    q, kv = (numpy.zeros((1, *shape, 128), "float16") for shape in ((1, 32), (8192, 8)))
    tw.attention(q, kv, kv)


def launches(build: Path, target: str, problems: str) -> list[Launch]:
    """Of the "large" problems or of "decode". They run in a process with that emulated GPU."""
    with tempfile.NamedTemporaryFile("r") as counts:
        environment = os.environ | {
            "EMULATED_GPU": target,
            "EMULATED_GPU_COUNTS": counts.name,
            "LD_LIBRARY_PATH": str(build / "emulator/hip"),
        }
        subprocess.run([sys.executable, __file__, problems], env=environment, check=True)
        return [Launch(**json.loads(line)) for line in counts]


if __name__ == "__main__":
    ctypes.CDLL("libamdhip64.so").emulator_run_workgroups(1)  # Only a sample.
    with tw.options(device="gpu:0"):
        if sys.argv[1] == "decode":
            _run_decode()
        else:
            _run_large_problems(numpy.float16)
            _run_large_problems(ml_dtypes.bfloat16)
