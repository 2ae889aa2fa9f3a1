"""What the build makes: its objects, the installed library, and the wheel."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy
import pytest

from emulation import environment
from support import BUILD, ROOT, command, output_of, python


def test_instruction_sets_share_no_symbols():
    """The linker keeps one copy of a shared symbol, which might be the one built for AVX-512."""
    folders = list(BUILD.glob("src/CMakeFiles/tilewave_kernels_*.dir"))
    assert len(folders) >= 2
    for folder in folders:
        namespace = f"tw::cpu::{folder.stem.removeprefix('tilewave_kernels_')}::"
        symbols = output_of("nm", "-ACg", "--defined-only", *folder.rglob("*.o")).splitlines()
        assert symbols
        assert [symbol for symbol in symbols if namespace not in symbol] == []


def test_the_library_exports_only_its_api():
    symbols = output_of("nm", "-Dj", "--defined-only", BUILD / "lib/libtilewave.so").split()
    assert "tw_version" in symbols
    assert [symbol for symbol in symbols if not symbol.startswith("tw_")] == []


def test_the_examples_build_against_the_installed_library(tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    output_of("cmake", "--install", BUILD, "--prefix", prefix)
    output_of(
        "cmake",
        "-GNinja",
        "-S",
        ROOT / "examples/cmake",
        "-B",
        build,
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    output_of("cmake", "--build", build)
    assert output_of(build / "matmul") == "4 5\n10 11\n"
    assert output_of(build / "conv").startswith("corner 64, inside 144\n")
    assert output_of(prefix / "bin/tilewave", "info").startswith("Tilewave")


def test_without_a_gpu_compiler_the_build_is_cpu_only_and_says_so(tmp_path):
    flags = ["-DTILEWAVE_GPU_COMPILER=", "-DTILEWAVE_BUILD_CLI=OFF"]
    assert "Building a CPU-only library" in output_of("cmake", "-S", ROOT, "-B", tmp_path, *flags)


def test_the_build_finds_rocms_clang(tmp_path):
    """A script stands in for it, and another for each compiler that would come first."""
    real = re.findall(r"TILEWAVE_GPU_COMPILER:\w+=(.+)", (BUILD / "CMakeCache.txt").read_text())
    if not real:
        pytest.skip("needs a GPU compiler")
    folder = tmp_path / "rocm/llvm/bin"
    folder.mkdir(parents=True)
    scripts = {f"clang++-{version}": "echo 14.0" for version in range(20, 24)}
    for name, script in (scripts | {"amdclang++": f'exec {real[0]} "$@"'}).items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    flags = ["-DTILEWAVE_GPU_TARGETS=gfx1100;gfx803", "-DTILEWAVE_BUILD_CLI=OFF"]
    env = os.environ | {"ROCM_PATH": str(tmp_path / "rocm")}
    printed = output_of("cmake", "-S", ROOT, "-B", tmp_path / "build", *flags, env=env)
    assert f"GPU code for gfx1100, with {folder}/amdclang++" in printed


def test_dev_commands_nest_and_pass_on_input_environment_and_status():
    script = 'read line; echo "$line $WORD"; exit 7'
    command = [ROOT / "dev", "gpu", "gfx1151", ROOT / "dev", "run", "bash", "-c", script]
    environment = os.environ | {"WORD": "world"}
    result = subprocess.run(command, input=b"hello\n", capture_output=True, env=environment)
    assert (result.stdout, result.returncode) == (b"hello world\n", 7)


def assert_the_command_borrows_the_librarys_gpu_code(package):
    program, library = package / "tilewave", package / "libtilewave.so"
    assert [b"amdhsa.kernels" in path.read_bytes() for path in (program, library)] == [False, True]
    (package.parent / "link").symlink_to(program)
    env = environment("gfx1201") | {"PATH": str(package.parent)}
    (record,) = command("link", "run", "--json", "matmul m=8 n=9 k=10", env=env).records
    assert (record["gpu_target"], record["ok"]) == ("gfx1201", True)

    library.rename(package / "moved")
    alone = command(program, "info")
    assert (alone.returncode, f"needs its own wheel's {library}" in alone.stderr) == (1, True)
    (report,) = command(program, "doctor", "--json").records
    assert "needs its own wheel's" in str(report["probe_faults"])
    (package / "moved").rename(library)


@pytest.mark.full
def test_pip_installs_a_working_package(tmp_path):
    flags = [
        "--no-build-isolation",
        "--config-settings=cmake.define.TILEWAVE_GPU_TARGETS=gfx1201",
        "-t",
        tmp_path,
    ]
    output_of(sys.executable, "-m", "pip", "install", *flags, ROOT)
    path = os.pathsep.join(map(str, [tmp_path, Path(numpy.__file__).parents[1]]))
    program = """
import numpy, tilewave as tw
a = numpy.ones((2, 2), "float32")
print(tw.matmul(a, a).sum(), tw.__file__)"""
    printed = python(program, env=os.environ | {"PYTHONPATH": path})
    assert printed == f"8.0 {tmp_path}/tilewave/__init__.py"
    assert_the_command_borrows_the_librarys_gpu_code(tmp_path / "tilewave")

    output_of(sys.executable, "-m", "pip", "install", "--no-deps", *flags, ROOT / "compat/xformers")
    program = """
import torch, xformers.ops, tilewave as tw
x = torch.ones(1, 1, 2)
with tw.trace() as calls:
    xformers.ops.memory_efficient_attention(torch.conv1d(x, x), x[..., :1], x)
print([call["op"] for call in calls], xformers.__file__)"""
    printed = python(program, env=os.environ | {"PYTHONPATH": path, "TILEWAVE_ENABLE": "1"})
    assert printed == f"['conv', 'attention'] {tmp_path}/xformers/__init__.py"
