"""Runs aligned problems in the emulator, which counts their global loads and LDS accesses."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

# Each is large enough to get a kernel that carries most of the work.
LARGE = [
    f"{problem} dtype={dtype}"
    for dtype in ("f16", "bf16")
    for problem in (
        *(f"matmul m=8192 n=8192 k=128 layout={layout}" for layout in ("nn", "nt", "tn", "tt")),
        "conv input=4x64x128x128 weight=256x64x3x3 pad=1 layout=nhwc",
        "conv input=4x256x128x128 weight=64x256x3x3 pad=1 layout=nhwc direction=data_gradient",
        "conv input=1x1024x16x16 weight=1024x1024x3x3 pad=1 layout=nhwc direction=weight_gradient",
        "conv input=2x4096x8x16 weight=4096x4096x1x1 direction=weight_gradient",
        "attention q=16x256x32x64",
        "attention q=16x256x32x128",
        "attention q=16x256x32x64 direction=backward",
        "attention q=16x256x32x128 direction=backward",
    )
] + [f"matmul m=8192 n=8192 k=256 dtype=e4m3 b={b}" for b in ("e4m3", "e5m2")]
LARGE += [f"sparse_linear m=8192 n=8192 k=256 dtype={dtype}" for dtype in ("f16", "bf16")]

# These have too few outputs to fill a device, so their sums must be split.
LONG_SUMS = [
    "attention dtype=f16 q=1x1x32x128 kv=1x8192x8x128",
    *(
        f"conv dtype=f16 direction=weight_gradient {layer}"
        for layer in (
            "input=4x64x56x56 weight=64x64x3x3 pad=1 layout=nhwc",
            # With no channels, only the bias is summed.
            "input=32x0x56x56 weight=64x0x1x1 bias layout=nhwc",
            "input=32x0x56x56 weight=64x0x1x1 bias layout=nchw",
        )
    ),
]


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


def launches(build: Path, target: str, problems: Iterable[str]) -> dict[str, Launch]:
    """Each kernel's first launch. A later one may only merge a split sum."""
    with tempfile.NamedTemporaryFile("r") as counts:
        environment = os.environ | {
            "EMULATED_GPU": target,
            "EMULATED_GPU_COUNTS": counts.name,
            "LD_LIBRARY_PATH": str(build / "emulator/hip"),
        }
        subprocess.run([build / "emulator/sample_launches", *problems], env=environment, check=True)
        first: dict[str, Launch] = {}
        for line in counts:
            launch = Launch(**json.loads(line))
            first.setdefault(launch.kernel, launch)
        return first


def split_launches(build: Path, target: str) -> list[Launch]:
    return [each for line in LONG_SUMS for each in launches(build, target, [line]).values()]
