"""Reads an AMD code object: each kernel's resources and its instructions."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

THREADS = 256  # In every workgroup.


@dataclass(frozen=True)
class Family:
    """What one SIMD has, from AMD's ISA guides, and its cycles, from AMD's calculator."""

    lanes: int
    registers: int  # Vector registers for each lane, shared by its waves,
    register_unit: int  # and handed out this many at a time.
    most_waves: int
    lds: int  # In bytes, shared by four SIMDs.
    vector_cycles: int
    matrix_cycles: int  # Of a 16x16x16 multiply of 16-bit operands.
    least_waves: int  # The target.


def family_of(target: str) -> Family:
    if target.startswith("gfx9"):
        return Family(64, 512, 8, 8, (160 if target == "gfx950" else 64) << 10, 4, 16, 2)
    large = target in {"gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"}
    registers, unit = (1536, 24) if large else (1024, 16)
    return Family(32, registers, unit, 16, 128 << 10, 1, 16 if "gfx12" in target else 32, 4)


@dataclass(frozen=True)
class Instruction:
    name: str
    operands: str
    jump: int | None  # The index of the instruction that it may branch to.


@dataclass(frozen=True)
class Kernel:
    name: str
    registers: int
    spills: int
    scratch: int
    lds: int
    instructions: list[Instruction]

    def waves(self, family: Family) -> int:
        """On each SIMD, counting whole workgroups."""
        rounded = -(-self.registers // family.register_unit) * family.register_unit
        each = THREADS // family.lanes // 4
        by_registers = min(family.registers // rounded, family.most_waves) // each
        return each * min(by_registers, family.lds // max(self.lds, 1))


@cache
def llvm_tool(build: Path, name: str) -> str:
    """The one that belongs to the build's GPU compiler."""
    compiler = re.findall(r"TILEWAVE_GPU_COMPILER:\w+=(.+)", (build / "CMakeCache.txt").read_text())
    return _output(compiler[0], f"-print-prog-name={name}").strip()


def _output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _instructions(listing: str) -> list[Instruction]:
    lines = re.findall(r"^\t(\w+)(.*?)// (\w+):.*?(?:<\w+\+0x(\w+)>)?$", listing, re.MULTILINE)
    index = {int(line[2], 16) - int(lines[0][2], 16): i for i, line in enumerate(lines)}
    return [
        Instruction(name, operands.strip(), index[int(to, 16)] if to else None)
        for name, operands, _, to in lines
    ]


def read_kernels(build: Path, path: Path) -> list[Kernel]:
    notes = _output(llvm_tool(build, "llvm-readelf"), "--notes", path)
    parts = re.split(
        r"^\w+ <(\w+)>:$", _output(llvm_tool(build, "llvm-objdump"), "-d", path), flags=re.M
    )
    listings = dict(zip(parts[1::2], parts[2::2], strict=True))
    kernels = []
    for entry in re.split(r"^  - ", notes, flags=re.MULTILINE):
        fields = dict(re.findall(r"^    \.(\w+): +(\S+)$", entry, re.MULTILINE))
        if "vgpr_count" not in fields:
            continue
        keys = (
            "vgpr_count",
            "vgpr_spill_count",
            "private_segment_fixed_size",
            "group_segment_fixed_size",
        )
        registers, spills, scratch, lds = (int(fields[key]) for key in keys)
        code = _instructions(listings[fields["name"]])
        kernels.append(Kernel(fields["name"], registers, spills, scratch, lds, code))
    return kernels
