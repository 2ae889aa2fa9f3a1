"""The packages in dist, each installed outside the checkout."""

import os
import re
import sys
import sysconfig
import zipfile

import pytest

from support import ROOT, command, output_of
from tuning import LAYER
from wine import from_conda, wine

pytestmark = pytest.mark.wheels

# GPU code takes most of a build's time, and the wheels have shown that it compiles.
WITHOUT_GPU_CODE = "--config-settings=cmake.define.TILEWAVE_GPU_TARGETS="
WITH_NUMPY = """
import sys, numpy, tilewave as tw
x = numpy.ones((1, 8, 6, 6), "float32")
print(tw.conv2d(x, x[:, :, :3, :3]).sum(), tw.attention(x, x, x).sum(), sys.argv[1:])"""


def built(pattern):
    (path,) = (ROOT / "dist").glob(pattern)
    return path


def wanted_targets():
    cmake = (ROOT / "cmake/GpuTargets.cmake").read_text()
    families = re.findall(r"^gpu_family.*?(?:GENERIC (\S+)\s+)?TARGETS ([^)]*)", cmake, re.M | re.S)
    listed = " ".join(" ".join(family) for family in families)
    return set((os.environ["WHEEL_TARGETS"] or listed).split())


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """A new environment's folder of programs."""
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.chdir(tmp_path)
    output_of(sys.executable, "-m", "venv", tmp_path / "env é")
    return tmp_path / "env é/bin"


def assert_it_runs_the_main_job(programs):
    assert command(programs / "tilewave", "run", "--json", LAYER).records[0]["ok"]
    assert command(programs / "tilewave", "run", "no such problem").returncode == 2
    assert output_of(programs / "python", "-c", WITH_NUMPY) == "1152.0 288.0 []\n"
    # PyTorch is too large to install again.
    (packages,) = programs.parent.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    program = """
import torch, tilewave as tw
x = torch.ones(1, 1, 2)
with tw.trace() as calls:
    print(torch.conv1d(x, x).item(), len(calls), tw.__file__)"""
    printed = output_of(programs / "python", "-m", "tilewave", "-c", program)
    assert printed == f"2.0 1 {packages}/tilewave/__init__.py\n"


@pytest.mark.parametrize("system", ["manylinux_2_28_x86_64", "win_amd64"])
def test_a_wheel_is_small_typed_and_needs_only_the_system(system, tmp_path):
    wheel = built(f"tilewave-*-py3-none-{system}.whl")
    assert wheel.stat().st_size < 100e6
    zipfile.ZipFile(wheel).extractall(tmp_path)
    assert (tmp_path / "tilewave/py.typed").exists()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    binaries = [path for path in files if path.read_bytes().startswith((b"\x7fELF", b"MZ"))]
    assert len(binaries) == 2
    headers = output_of("objdump", "-p", *binaries)
    needed = set(re.findall(r"(?:NEEDED|DLL Name:) +([a-z0-9_-]+)", headers, re.IGNORECASE))
    linux = {"libc", "libm", "libdl", "libpthread", "ld-linux-x86-64"}
    windows = {"KERNEL32", "SHELL32", "WS2_32", "msvcrt"}
    assert needed
    assert needed <= (linux if "linux" in system else windows)
    assert not re.search("RPATH|RUNPATH", headers)


def test_the_linux_wheel(fresh):
    output_of(fresh / "pip", "install", "numpy", built("tilewave-*linux*.whl"))
    output_of(
        fresh / "pip",
        "install",
        "--no-deps",
        built("xformers-*.whl"),
        built("transformer_engine-*"),
    )
    assert_it_runs_the_main_job(fresh)
    (info,) = command(fresh / "tilewave", "info", "--json").records
    assert set(info["gpu"]["targets_built"]) == wanted_targets()
    assert "Tilewave" in output_of(fresh / "python", "-m", "xformers.info")
    program = "import transformer_engine.pytorch as te; print(*te.Linear(3, 5).weight.shape)"
    assert output_of(fresh / "python", "-c", program) == "5 3\n"


def test_the_windows_wheel(tmp_path):
    packages, python = tmp_path / "Zoë 模型", from_conda("python.exe")
    flags = ["--platform=win_amd64", "--only-binary=:all:", "--target", packages]
    output_of(sys.executable, "-m", "pip", "install", *flags, built("tilewave-*win*.whl"))
    result = wine(python, "-m", "tilewave", "-c", WITH_NUMPY, "two words", PYTHONPATH=packages)
    assert result.stdout.strip() == "1152.0 288.0 ['two words']", result.stderr

    def tilewave(*arguments):
        launcher = "from tilewave._os import run_command; run_command()"
        return wine(python, "-c", launcher, *arguments, PYTHONPATH=packages)

    assert tilewave("run", "--json", LAYER).records[0]["ok"]
    assert tilewave("run", "no such problem").returncode == 2
    assert set(tilewave("info", "--json").records[0]["gpu"]["targets_built"]) == wanted_targets()


@pytest.mark.parametrize("source", ["sdist", "git"])
def test_pip_builds_from_source(fresh, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    where = built("tilewave-*.tar.gz") if source == "sdist" else f"git+{ROOT.as_uri()}"
    output_of(fresh / "pip", "install", WITHOUT_GPU_CODE, "numpy", where)
    assert_it_runs_the_main_job(fresh)
