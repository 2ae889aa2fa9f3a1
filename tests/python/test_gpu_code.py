"""The code objects that the build made. `./dev kernels` prints the figures."""

import platform
import re
import shutil
import subprocess

import pytest

from kernel_report import report
from kernel_report.code_object import llvm_tool
from kernel_report.main_loop import is_matrix
from kernel_report.traffic import split_launches
from support import BUILD

BUILT = (BUILD / "gpu-targets").read_text().split()
AMD = [target for target in BUILT if list(BUILD.glob(f"gpu/*.{target}.hsaco"))]
SPLIT = ("attention", "weight_gradient", "bias_gradient")


def operations(kernels):
    return {re.match(r"tw_(\w+?)(_b?f16|_e\dm\d|$)", kernel)[1] for kernel in kernels}


@pytest.mark.parametrize("target", AMD)
def test_no_kernel_spills_or_crowds_out_other_waves(target):
    kernels = report.all_kernels(BUILD, target)
    assert 0 < len(kernels) < 200
    assert list(report.resource_misses(target, kernels)) == []


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs the emulator")
@pytest.mark.parametrize("target", sorted({"gfx1151", "gfx1201", "gfx942"} & set(AMD)))
def test_the_heavy_kernels_meet_their_counted_goals(target):
    if b"clang version 22" not in (BUILD / f"gpu/matmul.{target}.hsaco").read_bytes():
        pytest.skip("the goals are set for clang 22's schedule")
    heavy = report.heavy_kernels(BUILD, target, report.all_kernels(BUILD, target))
    expected = {"matmul", "conv", "attention_gradient", *SPLIT[:2]}
    expected |= set() if target == "gfx1151" else {"fp8_matmul", "sparse_linear"}
    assert operations(each.kernel.name for each in heavy) == expected
    assert list(report.loop_misses(heavy)) == []
    split = split_launches(BUILD, target)
    assert operations(launch.kernel for launch in split) == set(SPLIT)
    assert list(report.split_misses(split)) == []


@pytest.mark.parametrize("target", AMD)
def test_no_code_object_has_an_undefined_symbol(target):
    for file in BUILD.glob(f"gpu/*.{target}.hsaco"):
        command = [llvm_tool(BUILD, "llvm-nm"), "--dynamic", "--undefined-only", file]
        assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == ""


@pytest.mark.skipif("sm_80" not in BUILT, reason="needs PTX")
@pytest.mark.parametrize("word", [".extern", ".func"])
def test_each_kernel_of_the_ptx_can_be_loaded_alone(word):
    assert [ptx.name for ptx in BUILD.glob("gpu/*.ptx") if word in ptx.read_text()] == []


@pytest.mark.parametrize("target", AMD)
def test_the_declared_way_to_do_tf32_is_the_one_in_the_code(target):
    declared = re.findall(
        rb"matrix_(tf32|bf16x3)", (BUILD / f"gpu/matmul.{target}.hsaco").read_bytes()
    )
    ways = {
        "tf32" if "xf32" in instruction.name else "bf16x3"
        for kernel in report.all_kernels(BUILD, target)
        if "_tf32_" in kernel.name
        for instruction in filter(is_matrix, kernel.instructions)
    }
    assert ways == {word.decode() for word in declared}


@pytest.mark.skipif("sm_80" not in BUILT or not shutil.which("ptxas"), reason="needs PTX and ptxas")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_ptxas_accepts_the_ptx_and_spills_nothing(architecture, tmp_path):
    for ptx in BUILD.glob("gpu/*.ptx"):
        if re.search(r"\.target (\w+)", ptx.read_text())[1] > architecture:
            continue
        command = ["ptxas", f"-arch={architecture}", "-v", ptx, "-o", tmp_path / "cubin"]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert set(re.findall(r"(\d+) bytes (?:stack frame|spill stores)", log)) == {"0"}, ptx.name
