"""The tilewave command. test_logs.py covers what it reads."""

import json
import os
import pty
import signal
import subprocess

import pytest

from support import ROOT, tilewave

MATMUL = "matmul m=8 n=9 k=10"


def test_run_prints_a_table():
    result = tilewave("run", MATMUL, "attention dtype=f16 q=1x4x1x64", MATMUL)
    header, first, second, _, total = result.stdout.splitlines()
    assert header.split() == ["count", "ms", "GFLOP/s", "error", "result", "solver", "problem"]
    assert first.split()[0] == "2"
    assert first.endswith("matmul dtype=f32 m=8 n=9 k=10")
    assert second.split()[4:6] == ["ok", "cpu_fused"]
    assert total.startswith("2 right, 0 wrong, 0 not run")
    assert (result.returncode, result.stderr) == (0, "")


def test_run_prints_json_lines():
    # Left to itself, the family depends on whether the processor multiplies bf16.
    line = "conv dtype=bf16 input=1x32x64x64 weight=32x32x3x3 pad=1"
    result = tilewave("run", "--json", "--solver=implicit_gemm", line)
    (record,) = result.records
    assert record["output"] == [1, 32, 64, 64]
    assert (record["op"], record["family"], record["ok"]) == ("conv", "implicit_gemm", True)
    assert record["sampled"]
    assert record["ms"] > 0
    assert 1e-4 < record["error"] < 6e-3


def test_a_problem_may_be_split_into_arguments():
    assert tilewave("run", "--json", *MATMUL.split()).records[0]["output"] == [8, 9]


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(["tilewave", "run", MATMUL], stdout=theirs, stderr=theirs, env=environment)
    assert "1/1 matmul" in os.read(ours, 1 << 16).decode()


def test_a_problem_too_large_for_memory_is_refused_with_its_size():
    huge = "matmul m=4194304 n=4194304 k=1"
    result = tilewave("run", "--json", huge, MATMUL)
    assert [record["ok"] for record in result.records] == [False, True]
    assert "64 TiB" in result.stderr
    assert result.returncode == 1
    assert tilewave("explain", huge).returncode == 0


def test_explain_says_why_the_others_lost():
    output = tilewave("explain", "conv input=1x4x8x8 weight=4x4x3x3").stdout
    source, *candidates = output.splitlines()[2:]
    assert source == "  chosen by the estimates"
    lines = {line[4:].split()[0]: line for line in candidates}
    assert list(lines) == [
        f"cpu_{f}" for f in ("gemm", "implicit_gemm", "direct", "winograd", "fft")
    ]
    assert "the filter is larger than 1x1" in lines.pop("cpu_gemm")
    assert all(" ms, workspace " in line for line in lines.values())
    assert sum(line.startswith("  * ") for line in lines.values()) == 1


def test_run_checks_gradients_and_transposed_layers():
    layer = "conv input=8x8x30x30 weight=8x8x3x3 stride=2 bias"
    ways = ["direction=data_gradient", "direction=weight_gradient", "transposed activation=gelu"]
    result = tilewave("run", "--json", *(f"{layer} {way}" for way in ways))
    assert [record["ok"] for record in result.records] == [True] * 3


def test_without_a_solver_explain_succeeds_and_run_fails():
    line = "conv dtype=i8 input=1x4x8x8 weight=4x4x3x3"
    explained = tilewave("explain", "--json", line)
    assert (explained.returncode, explained.records[0]["solver"]) == (0, None)
    assert tilewave("run", line).returncode == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "subcommand"),
        (["run"], "problems"),
        (["run", "no-such-file.txt"], "no-such-file.txt"),
        (["run", "/"], "directory"),
        (["run", "-"], "no problems"),
        (["run", "--threads", "many", MATMUL], "threads"),
        (["run", "--colour", MATMUL], "colour"),
    ],
)
def test_bad_usage_exits_with_2(arguments, message):
    result = tilewave(*arguments)
    assert result.returncode == 2
    assert message in result.stderr


def settings(*flags, **variables):
    result = tilewave("info", "--json", *flags, env=os.environ | variables)
    return {s["name"]: s["value"] for s in result.records[0]["settings"]}, result.stderr


def test_a_flag_overrides_the_environment():
    assert settings(TILEWAVE_THREADS="3")[0]["threads"] == "3"
    assert settings("--threads", "5", TILEWAVE_THREADS="3")[0]["threads"] == "5"
    assert settings("--max-workspace=1K")[0]["max_workspace"] == "1024"
    assert settings("--deterministic")[0]["deterministic"] == "on"
    assert settings("--deterministic=off", TILEWAVE_DETERMINISTIC="1")[0]["deterministic"] == "off"


def test_a_switch_does_not_swallow_the_problem():
    assert tilewave("run", "--deterministic", MATMUL).returncode == 0


def test_a_bad_variable_is_reported_and_ignored():
    values, errors = settings(TILEWAVE_THREADS="lots")
    assert values["threads"] == "0"
    assert "TILEWAVE_THREADS" in errors


def test_every_available_instruction_set_can_be_chosen():
    for isa in json.loads(tilewave("info", "--json").stdout)["cpu"]["isas_available"]:
        (record,) = tilewave("run", "--json", "--cpu_isa", isa, MATMUL).records
        assert (record["cpu_isa"], record["ok"]) == (isa, True)


def test_the_manual_lists_every_setting():
    manual = (ROOT / "docs/settings.md").read_text()
    assert [name for name in settings()[0] if f"| `{name}` |" not in manual] == []


def test_the_demo_is_right():
    result = subprocess.run([ROOT / "dev", "demo", "--json", "--repeats=1"], capture_output=True)
    assert result.returncode == 0
    assert {json.loads(line)["ok"] for line in result.stdout.splitlines()} == {True}


def test_ctrl_c_stops_a_long_call():
    words = [
        "tilewave",
        "run",
        "--json",
        "--repeats=1000000",
        "matmul m=0 n=1 k=1",
        "matmul m=2000 n=2000 k=2000",
    ]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["ok"]
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=120) == -signal.SIGINT
        finally:
            process.kill()
