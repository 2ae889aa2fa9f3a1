"""Prints the kernel report in Markdown, and fails if a goal is missed.

usage: python -m kernel_report TARGET...
"""

from __future__ import annotations

import sys
from pathlib import Path

from .code_object import family_of
from .report import (
    all_kernels,
    conversion_shares,
    heavy_kernels,
    loop_misses,
    other_sparse_shares,
    resource_misses,
    split_misses,
)
from .traffic import split_launches

BUILD = Path(__file__).resolve().parents[2] / "build/release"
COLUMNS = (
    "Kernel",
    "Registers",
    "LDS KiB",
    "Waves",
    "Matrix cycles",
    "Prefetch",
    "16-byte loads",
    "Bytes used",
    "Bank conflicts",
)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |")


def report(target: str) -> list[str]:
    family, kernels = family_of(target), all_kernels(BUILD, target)
    heavy, split = heavy_kernels(BUILD, target, kernels), split_launches(BUILD, target)
    print(f"\n### {target}\n")
    print(
        f"{len(kernels)} kernels, with {sum(kernel.spills for kernel in kernels)} spills, "
        f"{sum(kernel.scratch for kernel in kernels)} bytes of scratch, and at least "
        f"{min(kernel.waves(family) for kernel in kernels)} waves on each SIMD.\n"
    )
    row(*COLUMNS)
    row(*["---"] * len(COLUMNS))
    for each in heavy:
        kernel, traffic = each.kernel, each.traffic
        row(
            kernel.name.removeprefix("tw_"),
            kernel.registers,
            kernel.lds // 1024,
            kernel.waves(family),
            f"{each.matrix_share:.1%}",
            "yes" if each.prefetches else "no",
            f"{traffic.loaded_in_chunks / traffic.loaded:.0%}",
            f"{traffic.used / traffic.fetched:.0%}",
            traffic.lds_conflicts,
        )
    print()
    row("Matrix cycles by conversion", "One operand", "Both")
    row(*["---"] * 3)
    for name, shares in conversion_shares(target, kernels).items():
        row(name.removeprefix("tw_"), *(f"{share:.1%}" for share in shares))
    print()
    row("Other 2:4 kernels", "Matrix cycles")
    row(*["---"] * 2)
    for name, share in other_sparse_shares(target, kernels).items():
        row(name.removeprefix("tw_"), f"{share:.1%}")
    print()
    row("Split sum", "Workgroups", "Compute units")
    row(*["---"] * 3)
    for launch in split:
        row(launch.kernel.removeprefix("tw_"), launch.workgroups, launch.compute_units)
    return [*resource_misses(target, kernels), *loop_misses(heavy), *split_misses(split)]


if __name__ == "__main__":
    print("Counted from the code objects and in the emulator. Nothing here was timed.")
    misses = [f"{target}: {miss}" for target in sys.argv[1:] for miss in report(target)]
    print("", *misses or ["Every goal is met."], sep="\n")
    sys.exit(1 if misses else 0)
