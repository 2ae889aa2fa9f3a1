"""The Windows command and DLL, under Wine."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from page import AWKWARD, serving
from support import ROOT, output_of
from tuning import LAYER, PRODUCT
from wine import WINDOWS_BUILD, from_conda, windows_path, wine, wine_environment

pytestmark = pytest.mark.windows

COMMAND = WINDOWS_BUILD / "bin/tilewave.exe"
EMULATOR = WINDOWS_BUILD / "emulator"


@pytest.fixture
def folder(tmp_path):
    """No one code page has all of its letters."""
    path = tmp_path / "Zoë 模型 Ж #%🌊"
    path.mkdir()
    return path


@pytest.fixture
def tilewave(folder):
    def run(*arguments, program=COMMAND, **options):
        own = {"TILEWAVE_DB_PATH": folder / "db", "TILEWAVE_CONFIG": folder / "new/config.toml"}
        return wine(program, *arguments, **own | options)

    return run


def test_the_dll_exports_only_its_api():
    headers = output_of("x86_64-w64-mingw32-objdump", "-p", WINDOWS_BUILD / "bin/tilewave.dll")
    exported = re.findall(r"^\t\[ *\d+\] (\S+)$", headers, re.MULTILINE)
    header = "".join(path.read_text() for path in ROOT.glob("include/tilewave/*.h"))
    declared = re.findall(r"TW_API[^(;]* (tw_\w+)\(", header)
    assert "tw_version" in exported
    assert sorted(exported) == sorted(declared)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_log_is_read_from_a_file_and_from_a_pipe(tilewave, folder, encoding):
    """In UTF-16 the first letter holds the byte that ends a stream in text mode."""
    log = folder / "журнал.log"
    log.write_text(f"Клён\r\n{LAYER}\r\n{PRODUCT}\r\n", encoding=encoding, newline="")
    for source in (log, "-"):
        result = tilewave("run", "--json", source, stdin=log.read_bytes())
        assert [record["ok"] for record in result.records] == [True, True], result.stderr


def test_a_missing_file_is_named(tilewave, folder):
    result = tilewave("db", "import", folder / "没有.jsonl")
    assert result.returncode == 2
    assert windows_path(folder / "没有.jsonl") in result.stderr


def test_problems_are_logged(tilewave, folder):
    log = folder / "问题.txt"
    assert tilewave("run", PRODUCT, TILEWAVE_LOG_PROBLEMS=log).returncode == 0
    assert log.read_text().startswith(PRODUCT)


def test_records_are_stored_recalled_exported_and_imported(tilewave, folder):
    with ThreadPoolExecutor(4) as pool:
        tuned = pool.map(lambda m: tilewave("tune", f"matmul m={m} n=48 k=40"), range(5, 9))
    assert [result.returncode for result in tuned] == [0] * 4
    records = tilewave("db", "list", "--json").records
    assert len(records) == 4
    assert tilewave("explain", "--json", PRODUCT).records[0]["chosen_by"] == "record"
    exported = folder / "导出.jsonl"
    assert tilewave("db", "export", exported).returncode == 0
    assert tilewave("db", "clean").returncode == 0
    assert tilewave("db", "list", "--json").records == []
    assert tilewave("db", "import", exported).returncode == 0
    assert tilewave("db", "list", "--json").records == records


def test_a_damaged_database_is_moved_aside(tilewave, folder):
    tilewave("tune", PRODUCT)
    (file,) = (folder / "db").glob("*.sqlite")
    file.write_bytes(b"not a database" * 100)
    assert tilewave("tune", PRODUCT).returncode == 0
    assert len(tilewave("db", "list", "--json").records) == 1
    assert b"not a database" * 100 in [other.read_bytes() for other in file.parent.iterdir()]


def test_edits_at_the_same_time_are_all_kept(tilewave, folder):
    values = {"threads": "3", "system_db_path": windows_path(folder), "find_mode": "fast"}
    with ThreadPoolExecutor(3) as pool:
        pool.map(lambda edit: tilewave("config", "set", *edit), values.items())
    assert {name: tilewave("config", "get", name).stdout.strip() for name in values} == values
    assert [file.name for file in (folder / "new").iterdir()] == ["config.toml"]


def test_the_usual_folders_are_the_users_own(tilewave):
    unset = {"TILEWAVE_DB_PATH": "", "TILEWAVE_CONFIG": ""}
    assert r"AppData\Local\tilewave\tuning" in tilewave("info", **unset).stdout
    assert r"AppData\Roaming\tilewave\config.toml" in tilewave("config", "list", **unset).stdout


def test_without_a_runtime_the_cpu_works_and_info_says_why(tilewave):
    assert "HIP is not installed" in tilewave("info").stdout
    assert tilewave("run", "--json", PRODUCT).records[0]["device"] == "cpu"


@pytest.mark.parametrize(
    ("variable", "inside"),
    [
        ("HIP_PATH", "bin"),
        ("WINEPATH", "."),
        ("VIRTUAL_ENV", "Lib/site-packages/_rocm_sdk_core/bin"),
    ],
)
def test_the_runtime_is_found_and_runs_a_layer(tilewave, folder, variable, inside):
    (folder / inside).mkdir(parents=True, exist_ok=True)
    for name in ("amdhip64_7.dll", "libemulated_gpu.dll"):
        shutil.copy(EMULATOR / name, folder / inside)
    place = {variable: folder, "EMULATED_GPU": "gfx1151"}
    assert windows_path(folder / inside / "amdhip64_7.dll") in tilewave("info", **place).stdout
    (record,) = tilewave("run", "--json", PRODUCT, **place).records
    assert (record["gpu_target"], record["ok"]) == ("gfx1151", True)


def test_a_runtime_in_the_current_folder_is_not_loaded(tilewave, monkeypatch):
    monkeypatch.chdir(EMULATOR)
    assert "HIP is not installed" in tilewave("info", EMULATED_GPU="gfx1151").stdout


@pytest.mark.parametrize("has_openmp", [True, False])
def test_the_package_shares_a_loaded_openmp_runtime(folder, has_openmp):
    """PyTorch for Windows is left out for its size, so a module stands in for its thread count."""
    shutil.copytree(ROOT / "python/tilewave", folder / "tilewave", symlinks=True)
    shutil.copy(WINDOWS_BUILD / "bin/tilewave.dll", folder / "tilewave")
    runtime = windows_path(from_conda("Library/bin/libomp.dll"))
    program = f"""
import ctypes, sys, types, numpy, tilewave as tw
openmp = ctypes.CDLL({runtime!r}) if {has_openmp} else None
sys.modules["torch"] = types.SimpleNamespace(get_num_threads=lambda: 3, Tensor=range)
a = numpy.ones((600, 600), "float32")
print((tw.matmul(a, a) == 600).all())
print(openmp["__kmpc_global_num_threads"](None) if openmp else 0)"""
    result = wine(from_conda("python.exe"), "-c", program, PYTHONPATH=folder)
    assert result.stdout.split() == ["True", "3" if has_openmp else "0"], result.stderr


def test_the_doctor_tests_the_gpu_and_outlives_a_pytorch_that_crashes(tilewave, folder):
    (folder / "torch").mkdir()
    (folder / "torch/__init__.py").write_text("import faulthandler; faulthandler._sigsegv()")
    gpu = {"WINEPATH": EMULATOR, "EMULATED_GPU": "gfx1151"}
    flags = ["--json", "--seconds=500", "--python", from_conda("python.exe")]
    result = tilewave(
        "doctor",
        *flags,
        "--system_db_path",
        f'{windows_path(folder)} "a"\\',
        PYTHONPATH=folder,
        **gpu,
    )
    (report,) = result.records
    assert result.returncode == 1
    assert report["os"].startswith("Windows 10")
    assert report["python"]["version"].startswith("3.10")
    assert {
        (each["device"], each["status"]) for each in report["operators"] + report["checks"]
    } == {("cpu", "ok"), ("gpu:0", "ok")}
    assert [each["id"] for each in report["findings"] if each["severity"] != "note"] == [
        "pytorch_crashed"
    ]


def test_the_page_is_served_and_tunes_and_its_batch_file_sets_what_was_typed(folder):
    env = wine_environment(TILEWAVE_DB_PATH=folder, TILEWAVE_CONFIG=folder / "config.toml")
    value = AWKWARD.encode("ascii", "ignore").decode() + ' "b|c'  # Wine's cmd ignores chcp.
    with serving(env, program=("wine", COMMAND)) as server:
        assert "<title>Tilewave</title>" in server.request("GET", server.root).text
        assert server.tune(PRODUCT)["results"][0]["timings"]
        script = server.call("variables", values={"HIP_PATH": value})["scripts"]["cmd"]
    (batch := folder.parent / "set.bat").write_text(f"{script}set HIP_PATH\r\n", newline="")
    assert f"HIP_PATH={value}" in wine("cmd", "/q", "/c", batch).stdout.splitlines()
