"""Finding the runtime, the devices and their code. Each test starts a process with its own GPUs."""

import json
import os
import platform
import shutil

import pytest

from emulation import environment
from support import BUILD, ROOT, python, shared_file, tilewave

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs the emulator")

MATMUL = "matmul dtype=f16 m=8 n=9 k=10"


def gpu_info(env):
    return tilewave("info", "--json", env=env).records[0]["gpu"]


def needs_targets(*targets):
    missing = set(targets) - set(gpu_info(environment(""))["targets_built"])
    if missing:
        pytest.skip(f"needs a build with {missing}")


def assert_only_the_cpu_works(env, reason):
    assert reason in tilewave("info", env=env).stdout
    (record,) = tilewave("run", "--json", MATMUL, env=env).records
    assert (record["device"], record["ok"]) == ("cpu", True)
    forced = tilewave("run", "--device=gpu:0", MATMUL, env=env)
    assert forced.returncode == 1
    assert reason in forced.stdout + forced.stderr


def test_no_runtime():
    needs_targets("gfx1151")
    env = os.environ | {"TILEWAVE_DEVICE": "auto"}
    if "HIP is not installed" not in (gpu_info(env)["reason"] or ""):
        pytest.skip("this machine has a GPU runtime")
    assert_only_the_cpu_works(env, "HIP is not installed")


def test_no_device():
    needs_targets("gfx1151")
    if gpu_info(environment(""))["devices"]:
        pytest.skip("this machine has an NVIDIA GPU")
    assert_only_the_cpu_works(environment(""), "no device is detected")


@pytest.mark.parametrize(("architecture", "runtime"), [("gfx803", "hip"), ("sm_75", "cuda")])
def test_an_unknown_gpu(architecture, runtime):
    needs_targets("gfx1151")
    assert_only_the_cpu_works(environment(architecture, runtime), f"no code for {architecture}")


def test_the_command_takes_the_first_gpu_that_it_can_use():
    needs_targets("gfx942")
    (record,) = tilewave("run", "--json", MATMUL, env=environment("gfx803,gfx942")).records
    assert (record["device"], record["gpu_target"], record["ok"]) == ("gpu:1", "gfx942", True)


def test_capabilities_come_from_the_code_and_decide_the_precision():
    needs_targets("gfx1201", "gfx942")
    env = environment("gfx1201,gfx942")
    rdna, cdna = (set(device["capabilities"]) for device in gpu_info(env)["devices"])
    assert (rdna - cdna, cdna - rdna) == (
        {"wmma", "matrix_bf16x3", "matrix_e4m3"},
        {"mfma", "matrix_f32", "matrix_tf32", "matrix_e4m3fnuz"},
    )
    assert tilewave("explain", "--json", MATMUL, env=env).records[0]["precision"] == "f16"


FP8_STEP = """
import torch, tilewave as tw
from tilewave import fp8
for device in ("gpu:0", "gpu:1", "gpu:2", "cpu"):
    with tw.options(device=device), tw.trace() as calls, fp8.autocast():
        fp8.Linear(24, 40)(torch.randn(5, 24, requires_grad=True).bfloat16()).sum().backward()
    print(*[call["fp8"] for call in calls if call["op"] == "matmul"])
"""


def test_fp8_is_native_where_there_are_instructions_and_says_so():
    needs_targets("gfx1201", "gfx942", "gfx1151")
    env = environment("gfx1201,gfx942,gfx1151")
    expected = ["native", "native", "conversion", "conversion"]
    (info,) = tilewave("info", "--json", env=env).records
    assert [device["fp8"] for device in (*info["gpu"]["devices"], info["cpu"])] == expected
    assert "FP8: native" in tilewave("info", env=env).stdout
    assert python(FP8_STEP, env=env).split() == [way for way in expected for _ in range(3)]


def test_a_gpu_without_code_of_its_own_takes_its_familys():
    needs_targets("gfx11-generic")
    (record,) = tilewave("run", "--json", MATMUL, env=environment("gfx1103")).records
    assert (record["gpu_target"], record["ok"]) == ("gfx11-generic", True)


def in_emulator(architectures, program):
    prelude = "import torch, tilewave as tw; from emulation import *; a = torch.ones(4, 4)\n"
    env = environment(architectures)
    env["PYTHONPATH"] += f":{ROOT / 'tests/python'}"
    return python(prelude + program, env=env)


def test_code_that_does_not_load_gives_way_to_the_generic_code():
    needs_targets("gfx1151", "gfx11-generic")
    program = """
with tw.options(device="gpu:0"), failing("LoadData", 209):
    print(tw.matmul(a, a).sum().item(), take_calls().count("hipModuleLoadData"))"""
    assert in_emulator("gfx1151", program) == "64.0 2"


def test_work_goes_to_the_tensors_device_and_the_current_one_is_restored():
    needs_targets("gfx1151", "gfx942")
    program = """
import types
torch.cuda.current_stream = lambda gpu: types.SimpleNamespace(cuda_stream=10 + gpu)
b = DeviceTensor.of(a, 1)
with failing("LoadData", 209):
    try:
        tw.matmul(b, b)
    except RuntimeError as error:
        print("did not load the matmul code" in str(error))
result, current = tw.matmul(b, b), ctypes.c_int(-1)
hip = ctypes.CDLL("libamdhip64.so")
hip.hipGetDevice(ctypes.byref(current))
*self_checks, work = launches(take_calls())
print({launch.device for launch in self_checks})
print(result.sum().item(), work[:2], current.value, hip.hipGetLastError())"""
    assert in_emulator("gfx1151,gfx942", program) == "True\n{1}\n64.0 (1, 11) 0 0"


def test_a_loaded_runtime_comes_first_then_the_environments_then_the_systems(tmp_path):
    needs_targets("gfx1151")
    system = BUILD / "emulator/hip/libamdhip64.so"
    wheel = tmp_path / "env [1]/lib/python3.12/site-packages/_rocm_sdk_core/lib/libamdhip64.so.7"
    private = tmp_path / "libamdhip64.so.8"
    wheel.parent.mkdir(parents=True)
    for copy in (wheel, private):
        shutil.copy(system, copy)

    def runtimes(first, **variables):
        program = f"""
import ctypes, json, numpy, tilewave as tw
{first}
with tw.options(device="gpu:0"):
    tw.matmul(*numpy.ones((2, 4, 4), "float32"))
mapped = [line for line in open("/proc/self/maps") if "amdhip" in line]
print(json.dumps([*{{line[line.index("/"):-1] for line in mapped}}]))"""
        return json.loads(python(program, env=environment("gfx1151") | variables))

    active = str(tmp_path / "env [1]")
    assert runtimes("", VIRTUAL_ENV="", CONDA_PREFIX="") == [str(system.resolve())]
    assert runtimes("", VIRTUAL_ENV=active) == [str(wheel)]
    assert runtimes(f"ctypes.CDLL({str(private)!r})", VIRTUAL_ENV=active) == [str(private)]

    sdk = tmp_path / "rocm/lib/libamdhip64.so.6"
    sdk.parent.mkdir(parents=True)
    shutil.copy(system, sdk)
    chosen = {"VIRTUAL_ENV": "", "CONDA_PREFIX": "", "ROCM_PATH": str(tmp_path / "rocm")}
    assert runtimes("", **chosen) == [str(system.resolve())]
    # The linker read the variable at the start, so its folder now passes for the system's.
    unlisted = "import os; del os.environ['LD_LIBRARY_PATH']"
    assert runtimes(unlisted, **chosen) == [str(sdk)]
    sdk.rename(sdk.with_suffix(".5"))
    assert runtimes(unlisted, **chosen) == [str(system.resolve())]


@pytest.mark.parametrize("architecture", ["", "gfx1151", "gfx1201", "gfx942"])
@pytest.mark.parametrize("limit", [256 << 20, 0])
def test_every_published_float_command_has_a_solver(architecture, limit):
    needs_targets(*filter(None, [architecture]))
    path = shared_file("problems/miopen-commands.txt")
    result = tilewave(
        "explain", "--json", f"--max_workspace={limit}", path, env=environment(architecture)
    )
    records = [record for record in result.records if record["dtype"] in ("f32", "f16", "bf16")]
    assert {record["device"] for record in records} == {"gpu:0" if architecture else "cpu"}
    assert [r["problem"] for r in records if not r["solver"] or r["workspace"] > limit] == []
