"""Runs clang-tidy on a build's sources, but not on those that passed before with the same inputs.

usage: tidy.py BUILD_FOLDER STAMP_FOLDER
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
# The CPU kernels are compiled once for each instruction set. Each set's header is checked through
# one file, and the kernels through the set that has the most code.
CHECKED_FOR_EVERY_SET = "entry_points.cpp"
FULLEST_SETS = {"-DTW_ISA=avx512_bf16", "-DTW_ISA=neon"}
MINGW = "x86_64-w64-mingw32"

Job = tuple[Path, list[str]]


@cache
def project_files(source: Path, folders: tuple[Path, ...]) -> frozenset[Path]:
    """The file, and the project's headers that it includes."""
    found = {source}
    for name in INCLUDE.findall(source.read_text()):
        for header in (folder / name for folder in (source.parent, *folders)):
            if header.is_file():
                found |= project_files(header.resolve(), folders)
                break
    return frozenset(found)


def fingerprint(source: Path, flags: list[str]) -> str:
    folders = tuple(Path(flag[2:]) for flag in flags if flag.startswith("-I"))
    files = set(project_files(source, folders))
    for flag in flags:
        if flag.startswith("-DTW_") and flag.endswith('.h"'):
            for header in (folder / flag.split('"')[1] for folder in folders):
                files |= project_files(header, folders) if header.is_file() else set()
    files |= {config for folder in source.parents if (config := folder / ".clang-tidy").exists()}
    digest = hashlib.sha256(" ".join([str(source), *flags]).replace(str(ROOT), "").encode())
    for path in [*sorted(files), ROOT / "tools/requirements.txt"]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def gpu_compilations() -> list[Job]:
    """Every kernel for one target, the smallest for each other family, and the emulator's."""

    traits = {"gfx1151": "rdna3", "gfx1201": "rdna4", "gfx942": "cdna", "sm_80": "nvidia"}

    def flags(target: str) -> list[str]:
        if target.startswith("sm_"):
            platform, own = (
                "nvidia",
                ["-xcuda", "-nocudainc", "-nocudalib", "--cuda-path=none", "--cuda-feature=+ptx78"],
            )
        else:
            platform, own = "amd", ["-xhip", "-nogpuinc", "-nogpulib"]
        return [
            *own,
            *("--offload-device-only", f"--offload-arch={target}", "-std=c++20", f"-I{ROOT}/src"),
            *("-include", "gpu/kernels/platform/device_code.h"),
            f'-DTW_PLATFORM_HEADER="gpu/kernels/platform/{platform}.h"',
            f'-DTW_FAMILY_HEADER="gpu/kernels/mma/{traits[target]}.h"',
        ]

    kernels, emulator = ROOT / "src/gpu/kernels", ROOT / "tests/emulator"
    twin = [
        "-xc++",
        "-std=c++20",
        f"-I{ROOT}/src",
        f"-I{emulator}",
        '-DTW_PLATFORM_HEADER="twin_platform.h"',
        '-DTW_FAMILY_HEADER="gpu/kernels/mma/rdna2.h"',
    ]
    return [
        *((path, flags("gfx1151")) for path in kernels.glob("*.hip")),
        *((kernels / "matmul.hip", flags(target)) for target in ("gfx1201", "gfx942", "sm_80")),
        *(
            (kernels / name, flags(target))
            for name in ("fp8_matmul.hip", "sparse_linear.hip")
            for target in ("gfx1201", "gfx942")
        ),
        *((path, twin) for path in emulator.glob("*.hip")),
    ]


def compilations(build: Path) -> list[Job]:
    jobs = [(path, ["-std=c11", f"-I{ROOT}/include"]) for path in ROOT.glob("examples/**/*.c")]
    for folder, flags in ("examples", []), ("src/wheel", [f"-I{ROOT}/src"]):
        flags = ["-std=c++20", f"-I{ROOT}/include", *flags]
        jobs += [(path, flags) for path in ROOT.glob(f"{folder}/**/*.cpp")]
    jobs += gpu_compilations()
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, words = Path(entry["file"]), shlex.split(entry["command"])
        flags = [word for word in words[1 : words.index("-o")] if not word.startswith("--param")]
        per_set = any(flag.startswith("-DTW_ISA=") for flag in flags)
        if per_set and source.name != CHECKED_FOR_EVERY_SET and FULLEST_SETS.isdisjoint(flags):
            continue
        if source.is_relative_to(ROOT) and not source.is_relative_to(build):
            jobs.append((source, flags))
    return jobs


def windows_compilations(jobs: list[Job]) -> list[Job]:
    """The files that another build does not check, with the headers of Debian's MinGW."""
    gcc = max(Path("/usr/lib/gcc", MINGW).glob("*-posix")) / "include/c++"
    target = [f"--target={MINGW}", f"-isystem{gcc}", f"-isystem{gcc / MINGW}"]
    return [
        (source, target + [flag for flag in flags if not flag.startswith("-Wa,")])
        for source, flags in jobs
        if "-D_WIN32_WINNT=0x0A00" in flags and re.search("_WIN32|windows.h", source.read_text())
    ]


def passes(source: Path, flags: list[str], stamps: Path) -> bool:
    stamp = stamps / fingerprint(source, flags)
    if stamp.exists():
        return True
    command = ["clang-tidy", "--quiet", str(source), "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    build, stamps = (Path(argument).resolve() for argument in sys.argv[1:])
    stamps.mkdir(parents=True, exist_ok=True)
    jobs = compilations(build)
    if build.name == "windows":
        jobs = windows_compilations(jobs)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda job: passes(job[0], job[1], stamps), jobs))
    print(f"clang-tidy: {sum(results)} of {len(results)} compilations are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
