"""tilewave doctor, on sound libraries and on ones that are broken on purpose."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest

from emulation import environment
from support import BUILD, ROOT, command, output_of, shared_file, tilewave
from tuning import PRODUCT

needs_emulator = pytest.mark.skipif(
    not (BUILD / "emulator/hip").exists(), reason="needs the emulator"
)


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """It has no packages, which also makes it quick."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    return folder / "bin/python"


class Clinic:
    """Runs the doctor in a home of its own, with stand-ins for some packages."""

    def __init__(self, folder, python):
        self.home, self.packages = folder / "home/zelda", folder / "site-packages"
        self.temporary, self.python = folder / "temporary", python
        for each in (self.home, self.packages, self.temporary):
            each.mkdir(parents=True)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "USER": "zelda"}
        self.env |= {"PYTHONPATH": str(self.packages), "TMPDIR": str(self.temporary)}

    def install(self, name, source):
        (self.packages / name).parent.mkdir(exist_ok=True)
        (self.packages / name).write_text(source)

    def install_pytorch(self, hip=None, cuda=None, version="2.9.0"):
        """It says what it is, and can compute nothing."""
        self.install(
            "torch/__init__.py",
            f"""
from types import SimpleNamespace as Parts
__version__, version = {version!r}, Parts(hip={hip!r}, cuda={cuda!r})
__config__, backends = Parts(show=lambda: "built by hand"), Parts(cudnn=Parts())
cuda, set_num_threads = Parts(device_count=lambda: 0), int
def __getattr__(name): raise NotImplementedError(name)""",
        )

    def emulate(self, architectures):
        emulated = environment(architectures)
        self.env |= {name: emulated[name] for name in ("EMULATED_GPU", "LD_LIBRARY_PATH")}

    def words(self, *flags, seconds=300):
        return ["tilewave", "doctor", f"--python={self.python}", f"--seconds={seconds}", *flags]

    def run(self, *flags, seconds=300, **variables):
        return command(*self.words(*flags, seconds=seconds), env=self.env | variables)

    def report(self, *flags, **options):
        result = self.run("--json", *flags, **options)
        (report,) = result.records
        assert (result.returncode, result.stderr) == (0 if report["ok"] else 1, "")
        return report

    def files(self):
        return {
            path: path.is_file() and path.read_bytes() for path in self.home.parents[1].rglob("*")
        }


@pytest.fixture
def clinic(tmp_path, bare_python):
    return Clinic(tmp_path, bare_python)


def findings(report, id):
    return [each for each in report["findings"] if each["id"] == id]


def statuses(report, library, **wanted):
    results = report["operators"] + report["checks"]
    wanted["library"] = library
    return {each["status"] for each in results if wanted.items() <= each.items()}


def test_a_sound_stack_passes_and_the_report_covers_it():
    # Were it heeded, PyTorch's column would be Tilewave's.
    result = tilewave(
        "doctor", "--json", "--seconds=300", env=os.environ | {"TILEWAVE_ENABLE": "1"}
    )
    (report,) = result.records
    assert (result.returncode, report["ok"]) == (0, True), report["findings"]
    for library in ("tilewave", "pytorch", "xformers"):
        attention = [
            c
            for c in report["checks"]
            if (c["library"], c["group"], c["device"]) == (library, "attention", "cpu")
        ]
        assert {(c["status"], c["nan"], c["inf"]) for c in attention} == {("ok", 0, 0)}
        assert 0 < max(c["largest_difference"] for c in attention) < 0.02
        for check in ("attention 1x4x1x64", "attention 1x1x8x64", "attention 1x2048x1x64"):
            kinds = {(c["dtype"], c["data"]) for c in attention if c["check"] == check}
            assert kinds == {(t, d) for t in ("f16", "bf16") for d in ("random", "constant")}
    for group in ("conv2d", "conv3d", "fp8"):
        assert statuses(report, "tilewave", group=group) == {"ok"}
        assert statuses(report, "pytorch", group=group, device="cpu") == {"ok"}
    solvers = tilewave("info", "--json").records[0]["solvers"]
    assert {each["op"] for each in report["operators"] if each["available"]} == {
        s["op"] for s in solvers
    }
    packages = report["python"]["packages"]
    assert {"torch", "torchvision", "torchaudio", "xformers", "triton"} < set(packages)
    assert report["pytorch"]["version"].startswith(packages["torch"]["version"])
    assert "PyTorch built with" in report["pytorch"]["configuration"]
    assert report["libraries"]["sqlite3"]["found"]
    assert "tilewave" in [each["subject"] for each in findings(report, "source_tree")]


def test_it_shows_which_library_is_at_fault(clinic):
    """PyTorch gives NaN on short sequences, fails in 3-D and crashes in FP8. xFormers is off."""
    clinic.python = sys.executable
    clinic.install(
        "sitecustomize.py",
        """
import os, sys
if not b'"packages"' in open("/dev/stdin", "rb").read():
    import torch
    F, attend = torch.nn.functional, torch.nn.functional.scaled_dot_product_attention
    def half_nan(q, k, v):
        out = attend(q, k, v)
        out[..., ::2] += torch.nan if q.shape[2] == 4 else 0
        return out
    def refuse(*given): raise RuntimeError("No suitable algorithm was found")
    F.scaled_dot_product_attention, F.conv3d, torch.sound = half_nan, refuse, attend
    torch._scaled_mm = lambda *given, **named: os.abort()""",
    )
    clinic.install("xformers/__init__.py", "")
    clinic.install(
        "xformers/ops.py",
        """
import torch
def memory_efficient_attention(*qkv):
    return 1.25 * torch.sound(*(each.transpose(1, 2) for each in qkv)).transpose(1, 2)""",
    )
    report = clinic.report()
    assert not report["ok"]
    assert statuses(report, "tilewave") == statuses(report, "pytorch", group="conv2d") == {"ok"}
    wrong = [c for c in report["checks"] if (c["library"], c["status"]) == ("pytorch", "wrong")]
    assert {(c["check"], c["nan"]) for c in wrong} == {
        ("attention 1x4x1x64", 128),
        ("attention 1x4x8x64", 1024),
    }
    assert statuses(report, "pytorch", group="fp8") == {"crashed", "not_run"}
    assert statuses(report, "xformers") == {"wrong"}
    assert "Tilewave gets them right" in findings(report, "pytorch_wrong")[0]["text"]
    assert "No suitable algorithm" in findings(report, "pytorch_error")[0]["evidence"]
    assert "signal 6" in findings(report, "pytorch_crashed")[0]["evidence"]


@pytest.mark.parametrize(
    ("source", "id", "evidence"),
    [
        (
            "raise ImportError('libMIOpen.so.1: not found')",
            "pytorch_crashed",
            "libMIOpen.so.1: not found",
        ),
        ("import ctypes; ctypes.string_at(0)", "pytorch_crashed", "signal 11"),
        ("import os; print('@tilewave {'); os._exit(0)", "pytorch_crashed", "exit status 0"),
    ],
)
def test_a_pytorch_that_does_not_load_is_a_finding_and_xformers_is_not_blamed(
    clinic, source, id, evidence
):
    clinic.install("torch/__init__.py", source)
    clinic.install("xformers/__init__.py", "")
    report = clinic.report()
    (failure,) = (each for each in report["findings"] if each["severity"] == "failure")
    assert failure["id"] == id
    assert evidence in failure["evidence"]
    assert statuses(report, "tilewave") == {"ok"}


def install_a_hanging_pytorch(clinic):
    """Returns a file that will name its process, and one that it starts."""
    file = clinic.home / "processes"
    source = f"""
import os, signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
with open({str(file)!r} + "~", "w") as file:
    print(os.getpid(), subprocess.Popen(["sleep", "600"]).pid, file=file)
os.rename(file.name, {str(file)!r})
time.sleep(600)"""
    clinic.install("torch/__init__.py", source)
    return file


def assert_all_have_ended(file):
    for number in file.read_text().split():
        status = Path("/proc", number, "status")
        assert not status.exists() or "zombie" in status.read_text()


def test_a_pytorch_that_hangs_is_a_finding_and_is_ended(clinic):
    processes = install_a_hanging_pytorch(clinic)
    assert findings(clinic.report(seconds=4), "pytorch_timed_out")
    assert_all_have_ended(processes)


def test_ctrl_c_leaves_nothing_behind(clinic):
    processes = install_a_hanging_pytorch(clinic)
    with subprocess.Popen(clinic.words(), env=clinic.env) as doctor:
        while not processes.exists() and doctor.poll() is None:
            time.sleep(0.05)
        doctor.send_signal(signal.SIGINT)
    assert doctor.returncode == 130
    assert list(clinic.temporary.iterdir()) == []
    assert_all_have_ended(processes)


def test_a_missing_pytorch_or_python_is_only_a_note(clinic):
    program = BUILD / "bin/tilewave"
    (without_python,) = command(program, "doctor", "--json", env=clinic.env | {"PATH": ""}).records
    for report in (clinic.report(), without_python):
        assert report["ok"]
        assert findings(report, "pytorch_missing")[0]["severity"] == "note"
    clinic.python = "no-such-python"
    result = clinic.run()
    assert (result.returncode, result.stdout) == (2, "")
    assert "--python: 'no-such-python' is not a program" in result.stderr


@needs_emulator
def test_it_changes_nothing_whatever_the_settings(clinic):
    clinic.install_pytorch()
    clinic.emulate("gfx1151")
    command("tilewave", "tune", "--device=cpu", PRODUCT, env=clinic.env)
    (clinic.home / ".cache/tilewave/tuning/damaged.sqlite").write_bytes(b"damaged" * 100)
    before = clinic.files()
    logs = {"TILEWAVE_LOG_PROBLEMS": str(clinic.home / "log"), "MIOPEN_FIND_MODE": "1"}
    clinic.report("--find_enforce=db_clean", **logs, EMULATED_GPU_FAULT="idle:*")
    assert clinic.files() == before


@needs_emulator
def test_each_gpu_is_described_and_an_operator_is_available_only_if_it_was_right(clinic):
    clinic.emulate("gfx1201,gfx803")
    report = clinic.report(EMULATED_GPU_FAULT="wrong:*attention*")
    first, second = report["gpu"]["devices"]
    assert {"wmma", "matrix_e4m3", "matrix_sparse"} < set(first["capabilities"])
    assert (
        "no code for gfx803" in second["reason"] == findings(report, "gpu_unusable")[0]["evidence"]
    )
    on_gpu = {each["check"]: each for each in report["operators"] if each["device"] == "gpu:0"}
    assert on_gpu["conv forward"]["available"]
    assert not on_gpu["attention forward"]["available"]
    assert "above the bound" in on_gpu["attention forward"]["reason"]
    assert statuses(report, "tilewave", device="cpu") == {"ok"}
    assert statuses(report, "tilewave", device="gpu:0", group="conv3d") == {"ok"}


def test_a_runtime_that_crashes_is_a_finding_and_the_cpu_is_still_tested(clinic):
    source = "#include <stdlib.h>\n__attribute__((constructor)) void start(void) { abort(); }"
    output_of("cc", "-shared", "-xc", "-", "-o", clinic.home / "libamdhip64.so", input=source)
    report = clinic.report(LD_LIBRARY_PATH=str(clinic.home))
    assert "signal 6" in findings(report, "libraries_crashed")[0]["evidence"]
    assert statuses(report, "tilewave", device="cpu") == {"ok"}


@needs_emulator
@pytest.mark.parametrize(
    ("pytorch", "expected"),
    [
        ({"hip": "7.1.52802-26aae437f6", "version": "2.9.1+rocm7.1.1"}, set()),
        (
            {"hip": "7.2.53211", "version": "2.9.1+rocm7.2.1.gitff65f5b"},
            {"runtime_mismatch", "known_bad_version"},
        ),
        ({"cuda": "12.8"}, {"pytorch_without_gpu"}),
    ],
)
def test_versions_are_compared(clinic, pytorch, expected):
    clinic.install_pytorch(**pytorch)
    clinic.emulate("gfx803")
    report = clinic.report(EMULATED_GPU_DRIVER="70152802")
    assert report["gpu"]["runtime_version"] == "7.1.52802"
    assert {each["id"] for each in report["findings"] if each["severity"] == "warning"} == expected


def test_known_faults_are_complete():
    for fault in json.loads((ROOT / "cli/doctor/known_faults.json").read_text()):
        assert set(fault) == {"component", "versions", "text", "remedy"}
        assert all(re.fullmatch(r"\d+(\.\d+){0,2}", each) for each in fault["versions"])


def test_variables_and_settings_are_explained_and_judged(clinic, monkeypatch):
    expected = {
        "MIOPEN_FIND_MDOE=2": {"misspelt_variable": "MIOPEN_FIND_MODE"},
        "MIOPEN_DEBUG_CONV_WINOGARD=0": {"misspelt_variable": "MIOPEN_DEBUG_CONV_WINOGRAD"},
        "tilewave_threads=2": {"misspelt_variable": "TILEWAVE_THREADS"},
        "TILEWAVE_TURBO=1": {"unread_variable": "Unset it"},
        "XFORMERS_DISABLED_OPERATORS=ckF": {"unread_variable": "op="},
        "MIOPEN_DEBUG_CONV_DIRECT=0": {
            "slows_tilewave": "MIOPEN_ALIASES=off",
            "miopen_no_solver": "Unset",
        },
        "MIOPEN_DEBUG_CONV_DIRECT_NAIVE_CONV_WRW=off": {"miopen_no_solver": "Unset"},
        "HIP_LAUNCH_BLOCKING=1": {"slows_tilewave": "Unset"},
        "HSA_OVERRIDE_GFX_VERSION=11.0.0": {"architecture_override": "Unset"},
        "MIOPEN_DEBUG_HIP_KERNELS=maybe": {"bad_value": "0 or 1"},
        "PYTORCH_TUNABLEOP_TUNING=1": {"inert_variable": "PYTORCH_TUNABLEOP_ENABLED=1"},
        "MIOPEN_DEBUG_AMD_WINOGRAD_MPASS_F3X4=0": {},
        "NCCL_DEBUG=INFO": {},
    }
    variables = dict(each.split("=") for each in expected)
    (clinic.home / "file").touch()
    (clinic.home / "torch").mkdir()
    (clinic.home / "torch/__init__.py").touch()
    monkeypatch.chdir(clinic.home)
    flags = ["--db_path", clinic.home / "file/tuning", "--max_workspace=0"]
    report = clinic.report(*flags, **variables, EDITOR="ed", TILEWAVE_GUESS="perhaps")
    assert report["ok"]
    explained = {each["name"] for each in report["environment"] if each["meaning"]}
    assert explained == {*variables, "TILEWAVE_GUESS"}
    for assignment, remedies in expected.items():
        subjects = (assignment, assignment.split("=")[0])
        found = {
            each["id"]: each["remedy"] for each in report["findings"] if each["subject"] in subjects
        }
        assert set(found) == set(remedies), assignment
        assert all(words in found[id] for id, words in remedies.items())
    assert findings(report, "unwritable_database")[0]["subject"] == "~/file/tuning"
    assert findings(report, "slows_tilewave")[-1]["subject"] == "max_workspace=0"
    assert "TILEWAVE_GUESS" in findings(report, "ignored_setting")[0]["evidence"]
    assert findings(report, "source_tree")[0]["subject"] == "torch"


def test_a_launchers_usual_variables_are_all_known(clinic):
    lines = shared_file("problems/sdnext-defaults.env").read_text().splitlines()
    variables = dict(line.split("=", 1) for line in lines if not line.startswith("#"))
    catalogue = json.loads((ROOT / "cli/doctor/variables.json").read_text())
    assert set(variables) < {row[0] for group in catalogue for row in group["variables"]}
    warnings = [
        each for each in clinic.report(**variables)["findings"] if each["severity"] != "note"
    ]
    assert [each["id"] for each in warnings] == ["unread_variable"] * 4


@pytest.mark.parametrize("flags", [["--json"], []])
def test_the_user_and_secrets_are_hidden(clinic, flags):
    secrets = {
        "MIOPEN_USER_DB_PATH": f"{clinic.home}/db:/scratch/Zelda/db",
        "PYTORCH_API_KEY": "abc",
        "TRITON_MIRROR": "https://me:opensesame@example.org/?access_token=swordfish&page=2",
        "TORCH_NOTE": f"hf_{'Q' * 30} {'0f' * 20} {'aB3' * 10}",
        "HIP_NOTE": "it is correct horse",
        "MY_PASSWORD": "correct horse",
        "TILEWAVE_THREADS": "zelda",
    }
    clinic.install(
        "torch/__init__.py", """raise OSError('zelda sent {"password": "tr0ub4 dor"}')"""
    )
    result = clinic.run(*flags, **secrets)
    printed = result.stdout + result.stderr
    for private in (
        "zelda",
        "Zelda",
        "abc",
        "opensesame",
        "swordfish",
        "QQQ",
        "0f0f",
        "aB3",
        "horse",
        "tr0ub4",
        " dor",
    ):
        assert private not in printed
    for kept in ("~/db:/scratch/<user>/db", "@example.org/", "&page=2", "OSError: <user> sent"):
        assert kept in printed


def test_values_stay_text_in_the_markdown(clinic):
    value = "a|b\\|`c``\n# d <img src=x> [e](f) \x1b[31m\u202e\udcff"
    result = clinic.run(**{"HIP_NOTE": value, "HIP_<b>|": "*", "HSA_OVERRIDE_GFX_VERSION": "`|"})
    lines = result.stdout.splitlines()
    assert lines[0] == "# Tilewave doctor"
    assert [line for line in lines if line.startswith("## ")][-1] == "## Findings"
    shown = r"``` a\|b\ \|`c``\u000a# d <img src=x> [e](f) \u001b[31m\u202e" + "\ufffd ```"
    assert any(line.startswith(f"| `HIP_NOTE` | {shown} | ") for line in lines)
    assert any(line.startswith(r"| `HIP_<b>\|` | `*` | ") for line in lines)
    for table in result.stdout.split("\n\n")[2::2]:
        assert len({len(re.split(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1
