"""The code objects that the build made. `./dev kernels` prints the figures."""

import platform
import re
import shutil
import subprocess

import pytest

from kernel_report import report
from kernel_report.traffic import launches
from support import BUILD

BUILT = (BUILD / "gpu-targets").read_text().split()
AMD = [target for target in BUILT if list(BUILD.glob(f"gpu/*.{target}.hsaco"))]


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
    assert {each.kernel.name.split("_")[1] for each in heavy} == {"matmul", "conv", "attention"}
    assert list(report.loop_misses(heavy)) == []
    assert list(report.decode_misses(launches(BUILD, target, "decode")[0])) == []


@pytest.mark.skipif("sm_80" not in BUILT or not shutil.which("ptxas"), reason="needs PTX and ptxas")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_ptxas_accepts_the_ptx_and_spills_nothing(architecture, tmp_path):
    for ptx in BUILD.glob("gpu/*.ptx"):
        command = ["ptxas", f"-arch={architecture}", "-v", ptx, "-o", tmp_path / "cubin"]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert set(re.findall(r"(\d+) bytes (?:stack frame|spill stores)", log)) == {"0"}, ptx.name
