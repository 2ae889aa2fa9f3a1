"""One target's figures, and the goals that they miss."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .code_object import Kernel, family_of, read_kernels
from .main_loop import is_matrix, main_loop, matrix_share, prefetches
from .traffic import LARGE, Launch, launches

# The kernels that carry most of the work.
_HEAVY = re.compile(
    r"tw_(?!\w+_linear)\w+_b?f16_(128_along_[a-z]+_along_[a-z]+|\d+_resident)"
    r"|tw_fp8_matmul_\w+|tw_sparse_linear_\w+_along_terms"
)
_OTHER_SPARSE = re.compile(r"tw_\w+_linear_b?f16_128_\w+")
_WIDENING = re.compile(r"tw_scaled_matmul_b?f16_128")
_PAIRS = 16  # That a thread widens in a step, of each operand.
_LEAST_BYTES_USED = 0.9


@dataclass(frozen=True)
class HeavyKernel:
    kernel: Kernel
    matrix_share: float
    prefetches: bool
    traffic: Launch

    @property
    def least_share(self) -> float:
        return 0.5 if "attention" in self.kernel.name else 0.7


@cache
def all_kernels(build: Path, target: str) -> list[Kernel]:
    files = sorted(build.glob(f"gpu/*.{target}.hsaco"))
    if not files:
        raise SystemExit(f"{target}: the build has no AMD code objects for it")
    return [kernel for file in files for kernel in read_kernels(build, file)]


def heavy_kernels(build: Path, target: str, kernels: list[Kernel]) -> list[HeavyKernel]:
    """Empty for a target that has no matrix instructions."""
    family = family_of(target)
    chosen = [
        k for k in kernels if _HEAVY.fullmatch(k.name) and any(map(is_matrix, k.instructions))
    ]
    traffic = launches(build, target, LARGE)
    loops = [main_loop(k.instructions, family, "v_exp", int("attention" in k.name)) for k in chosen]
    return [
        HeavyKernel(kernel, matrix_share(loop, family), prefetches(loop), traffic[kernel.name])
        for kernel, loop in zip(chosen, loops, strict=True)
    ]


def conversion_shares(target: str, kernels: list[Kernel]) -> dict[str, list[float]]:
    """The matrix instructions' share in a step that widens one operand from E4M3, and both."""
    family = family_of(target)
    # What only OCP's E4M3 needs, once for each pair of values.
    mark = "v_cvt_pk_f32_fp8" if target.startswith(("gfx12", "gfx950")) else "v_xor"
    return {
        kernel.name: [
            matrix_share(main_loop(kernel.instructions, family, mark, operands * _PAIRS), family)
            for operands in (1, 2)
        ]
        for kernel in kernels
        if _WIDENING.fullmatch(kernel.name) and any(map(is_matrix, kernel.instructions))
    }


def other_sparse_shares(target: str, kernels: list[Kernel]) -> dict[str, float]:
    """Of the 2:4 kernels that expand their weight, or transpose their input."""
    family = family_of(target)
    return {
        kernel.name: matrix_share(main_loop(kernel.instructions, family), family)
        for kernel in kernels
        if _OTHER_SPARSE.fullmatch(kernel.name) and not _HEAVY.fullmatch(kernel.name)
        if any(map(is_matrix, kernel.instructions))
    }


def resource_misses(target: str, kernels: list[Kernel]) -> Iterator[str]:
    family = family_of(target)
    for kernel in kernels:
        if kernel.spills or kernel.scratch:
            yield f"{kernel.name}: {kernel.spills} spills and {kernel.scratch} bytes of scratch"
        if kernel.waves(family) < family.least_waves:
            yield f"{kernel.name}: only {kernel.waves(family)} waves on each SIMD"


def _traffic_misses(traffic: Launch) -> Iterator[str]:
    if traffic.loaded_in_chunks < traffic.loaded:
        yield "loads under 16 bytes"
    if traffic.used < _LEAST_BYTES_USED * traffic.fetched:
        yield "too few fetched bytes used"


def loop_misses(heavy: list[HeavyKernel]) -> Iterator[str]:
    for each in heavy:
        checks = {
            "too few matrix cycles": each.matrix_share >= each.least_share,
            "no prefetch": each.prefetches,
            "LDS bank conflicts": each.traffic.lds_conflicts == 0,
        }
        misses = [miss for miss, met in checks.items() if not met]
        yield from (f"{each.kernel.name}: {m}" for m in (*misses, *_traffic_misses(each.traffic)))


def split_misses(split: list[Launch]) -> Iterator[str]:
    for launch in split:
        if launch.workgroups < launch.compute_units:
            yield f"{launch.kernel}: {launch.workgroups} workgroups leave compute units idle"
        if "bias_gradient" in launch.kernel:
            yield from (f"{launch.kernel}: {miss}" for miss in _traffic_misses(launch))
