"""Programs that do not know of Tilewave: TILEWAVE_ENABLE, python -m tilewave, and --compare."""

import json
import os
import subprocess
import sys

import pytest
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import tilewave as tw
from support import enabled, operations, python, randn
from tilewave._dropin import verdicts

PROGRAM = """
import os, subprocess, sys
assert "torch" not in sys.modules and "tilewave" not in sys.modules
import torch
from torch.nn import functional
x = torch.ones(1, 2, 8, 8, requires_grad=True)
for _ in range(3):
    y = functional.conv2d(x, torch.ones(2, 2, 3, 3))
functional.scaled_dot_product_attention(y, y, y, is_causal=True).sum().backward()
print(__name__, sys.argv[1:], y.sum().item(), torch.cuda.is_initialized(), flush=True)
if "parent" in sys.argv:
    subprocess.run([sys.executable, __file__, "child"], check=True)
    sys.exit(7)
"""


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "my script.py"
    path.write_text(PROGRAM)
    return path


def run(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    env = os.environ | variables
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_the_launcher_serves_a_program_and_its_children(script):
    result = run("-m", "tilewave", script, "parent", "--compare")
    assert result.returncode == 7, result.stderr
    assert result.stdout.splitlines() == [
        "__main__ ['parent', '--compare'] 1296.0 False",
        "__main__ ['child'] 1296.0 False",
    ]
    assert rows(result.stderr).count("convolution 3 Tilewave") == 2
    assert len(rows(result.stderr)) == 10


@pytest.mark.parametrize("start", [["-O", "-m", "tilewave"], ["-Om", "tilewave"], ["-Omtilewave"]])
def test_the_launcher_keeps_pythons_flags(start):
    program = "import os, sys; print(sys.flags.optimize, os.environ['TILEWAVE_ENABLE'])"
    assert run(*start, "--linear", "-c", program).stdout == "1 1,linear\n"


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ([], {}, "name a program"),
        (["--compar", "x.py"], {}, "--compar is not a flag"),
        (["x.py"], {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}, "TORCH_DEVICE_BACKEND_AUTOLOAD"),
    ],
)
def test_the_launcher_names_a_fault(arguments, variables, message):
    result = run("-m", "tilewave", *arguments, **variables)
    assert result.returncode == 2
    assert message in result.stderr


def test_the_variable_and_a_call_of_enable_agree():
    program = """
import tilewave as tw
tw.enable()
import torch
with tw.trace() as calls:
    torch.conv1d(torch.ones(1, 1, 3), torch.ones(1, 1, 3))
print(len(calls))"""
    result = run("-c", program, TILEWAVE_ENABLE=" On", TILEWAVE_LOG_LEVEL="quiet")
    assert (result.stdout, result.stderr) == ("1\n", "")


def test_an_unknown_value_warns_and_loads_nothing():
    program = "import sys, torch; print('tilewave' in sys.modules)"
    result = run("-c", program, TILEWAVE_ENABLE="maybe")
    assert result.stdout == "False\n"
    assert "'maybe' in TILEWAVE_ENABLE" in result.stderr


def test_importing_the_package_imports_no_framework():
    program = (
        "import sys, tilewave; tilewave.disable(); print({'torch', 'numpy'} & set(sys.modules))"
    )
    assert python(program, env=os.environ | {"TILEWAVE_ENABLE": "1"}) == "set()"


def test_compare_times_each_problem_and_stores_it(script, tmp_path):
    stored = tmp_path / "db/verdicts.jsonl"
    stored.parent.mkdir()
    stored.write_text('{"version": 2}\r\nnot a record\r\n', encoding="utf-16")
    result = run("-m", "tilewave", "--compare", script, TILEWAVE_DB_PATH=str(stored.parent))
    assert result.returncode == 0, result.stderr
    table = [row.split() for row in rows(result.stderr) if "float32[" in row]
    names = ["convolution", "scaled_dot_product_attention", "convolution_backward"]
    assert [(row[0], row[4]) for row in table] == list(zip("311", names, strict=True))
    lines = stored.read_text().splitlines()
    assert lines[:2] == ['{"version": 2}', "not a record"]
    records = list(map(json.loads, lines[2:]))
    assert [record["operator"] for record in records] == names
    assert [f"{record['pytorch_ms']:.3f}" for record in records] == [row[1] for row in table]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Stores a verdict for PyTorch on each problem that a function runs."""
    monkeypatch.setenv("TILEWAVE_DB_PATH", str(tmp_path))

    def store(function, **fields):
        with enabled(), monkeypatch.context() as patch:
            patch.setattr("tilewave._dropin.routing.watched", watched := {})
            function()
        times = {"pytorch_ms": 1, "tilewave_ms": 2}
        verdicts.store([problem.key() | times | fields for _, problem in watched])
        return verdicts.path()

    return store


def model(size=8):
    y = functional.conv2d(randn(1, 2, size, 8).requires_grad_(), randn(2, 2, 3, 3))
    functional.scaled_dot_product_attention(y, y, y).sum().backward()


def operations_served(*arguments):
    with enabled() as calls:
        model(*arguments)
    return operations(calls)


def test_pytorch_keeps_what_it_won_and_nothing_else(stored):
    stored(model)
    assert operations_served() == set()
    assert "PyTorch: it was faster in a comparison" in tw.summary()
    assert len(operations_served(9)) == 4
    with tw.options(deterministic=True):
        assert len(operations_served()) == 4
    stored(model, pytorch_ms=3)
    assert len(operations_served()) == 4


def test_a_checkpoint_takes_both_routes_again(stored):
    def attend(x):
        return functional.scaled_dot_product_attention(x, x, x)

    def block(x):
        return attend(attend(x)[:, :, :3].contiguous())

    stored(lambda: attend(randn(1, 2, 3, 8).requires_grad_()))
    with enabled() as calls:
        checkpoint(block, randn(1, 2, 5, 8).requires_grad_(), use_reentrant=False).sum().backward()
    assert [call["direction"] for call in calls] == ["forward", "forward", "backward"]


def test_a_verdict_from_other_hardware_does_not_count(stored):
    stored(model, device="another card")
    assert len(operations_served()) == 4


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_verdicts_survive_an_editor(stored, encoding):
    path = stored(model)
    text = "\n[]\n" + path.read_text() + '{"version": 1, "oper'
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert operations_served() == set()


def test_an_unreadable_file_stops_nothing(tmp_path, monkeypatch):
    (tmp_path / "verdicts.jsonl").mkdir()
    monkeypatch.setenv("TILEWAVE_DB_PATH", str(tmp_path))
    assert len(operations_served()) == 4
