"""When a search runs, and how records steer the choice."""

import json
import signal
import subprocess

import pytest
import torch
from torch.nn import functional

import tilewave as tw
from support import assert_close, randn
from tuning import FAR_LAYER, LAYER, NEAR_LAYER, PRODUCT

ATTENTION = "attention dtype=f32 q=1x40x2x16 causal"


def basis(user, command, problem, *flags, **variables):
    return user.one(command, problem, *flags, **variables)["chosen_by"]


def test_by_default_nothing_is_timed_or_stored(user):
    assert basis(user, "run", LAYER) == "estimate"
    assert not user.db.exists()


@pytest.mark.parametrize(
    "problem", [LAYER, f"{LAYER} direction=weight_gradient", PRODUCT, ATTENTION]
)
def test_a_tuned_problem_then_runs_by_its_record(user, problem):
    tuned = user.one("tune", problem)
    assert tuned["gain"] == pytest.approx(tuned["untuned_ms"] / tuned["ms"])
    assert tuned["gain"] >= 1
    run = user.one("run", problem)
    assert (run["chosen_by"], run["ok"]) == ("record", True)
    (listed,) = user.records()
    for key in ("op", "direction", "dtype", "device", "solver", "family", "precision", "workspace"):
        assert listed[key] == tuned[key] == run[key]
    assert "its record in the tuning database" in user("explain", problem).stdout


@pytest.mark.parametrize(
    ("settings", "without_record", "with_record"),
    [
        ("--find_mode=FAST", "estimate", "record"),
        ("--find_mode=1", "search", "search"),
        ("--find_mode=hybrid", "search", "record"),
        ("--find_mode=5", "search", "record"),
        ("--find_mode=trust_verify", "search", "record"),
        ("--find_mode=7", "search", "record"),
        ("--find_enforce=db_update", "estimate", "record"),
        ("--find_enforce=2 --find_mode=hybrid", "search", "search"),
        ("--find_enforce=search", "search", "record"),
        ("--find_enforce=4", "search", "search"),
        ("--find_enforce=db_clean --find_mode=hybrid", "estimate", "estimate"),
        ("--guess off", "search", "record"),
        ("--find_mode=hybrid --force_guess", "estimate", "record"),
        ("--benchmark=on", "search", "record"),
        ("--benchmark=on --find_mode=fast", "estimate", "record"),
        ("--find_mode=normal --deterministic", "estimate", "estimate"),
        ("--find_mode=hybrid --tune_seconds=0", "estimate", "record"),
    ],
)
def test_each_mode(user, settings, without_record, with_record):
    assert basis(user, "explain", PRODUCT, *settings.split()) == "estimate"
    assert basis(user, "run", PRODUCT, *settings.split()) == without_record
    assert len(user.records()) == (without_record == "search")
    user("tune", PRODUCT)
    assert basis(user, "run", PRODUCT, *settings.split()) == with_record
    assert len(user.records()) == ("db_clean" not in settings)


def test_a_similar_shape_follows_the_record_and_a_distant_one_does_not(user):
    configuration = user.one("explain", LAYER, "--solver=winograd")["configuration"]
    other = {"tile_4": "tile_6", "tile_6": "tile_4"}[configuration]
    user.plant(LAYER, "cpu_winograd", configuration=other)
    for problem in (NEAR_LAYER, f"{LAYER} bias"):
        near = user.one("explain", problem)
        assert (near["chosen_by"], near["configuration"]) == ("similar_record", other)
        assert near["tuned_problem"] == LAYER
    for problem in (FAR_LAYER, f"{LAYER} layout=nhwc", f"{LAYER} direction=data_gradient"):
        assert basis(user, "explain", problem) == "estimate"
    assert basis(user, "explain", NEAR_LAYER, "--guess_from_similar=off") == "estimate"
    assert basis(user, "run", NEAR_LAYER, "--benchmark=on") == "similar_record"
    assert basis(user, "run", NEAR_LAYER, "--find_mode=hybrid") == "search"


def test_a_record_counts_only_where_its_solver_may_run(user):
    user.plant(LAYER, "cpu_fft")
    assert user.one("run", LAYER)["solver"] == "cpu_fft"
    for flag in ("--disable=fft", "--solver=implicit_gemm", "--deterministic"):
        assert user.one("explain", LAYER, flag)["solver"] != "cpu_fft"
    assert basis(user, "explain", LAYER, "--cpu_isa=baseline") == "estimate"


@pytest.mark.parametrize(("workspace", "expected"), [(0, "record"), (2**30, "estimate")])
def test_nothing_stands_in_for_a_winner_that_needs_too_much_workspace(user, workspace, expected):
    user.plant(LAYER, "cpu_fft", configuration="not_offered", workspace=workspace)
    assert basis(user, "explain", LAYER) == expected


def test_a_narrowed_search_does_not_bind_a_free_choice(user):
    user("tune", LAYER, "--solver=fft")
    assert basis(user, "explain", LAYER, "--solver=fft") == "record"
    assert basis(user, "explain", LAYER) == "estimate"


@pytest.mark.parametrize(("solver", "version"), [("cpu_of_another_build", 1), ("cpu_fft", 99)])
def test_a_record_of_another_release_is_ignored_and_kept(user, solver, version):
    user.plant(LAYER, solver, solver_version=version)
    assert basis(user, "run", LAYER) == "estimate"
    user("tune", LAYER)
    assert sorted(record["stale"] for record in user.records()) == [False, True]
    assert basis(user, "explain", LAYER) == "record"
    assert user.one("db", "clean", "--stale") == {"deleted": 1}
    assert [record["stale"] for record in user.records()] == [False]


@pytest.mark.parametrize(("ms", "kept"), [(1e6, True), (1e-9, False)])
def test_trust_verify_times_a_system_record_again(user, tmp_path, ms, kept):
    user.plant(LAYER, "cpu_fft", ms=ms)
    system = user.db.rename(tmp_path / "system")
    before = {path: path.read_bytes() for path in system.iterdir()}
    flag = f"--system_db_path={system}"
    assert basis(user, "run", LAYER, flag, "--find_mode=hybrid") == "system_record"
    assert basis(user, "run", LAYER, flag, "--find_mode=trust_verify") == "search"
    assert (user.records()[0]["cut_short_at"] > 0) == kept
    assert basis(user, "explain", LAYER, flag) == "record"
    user("db", "clean", flag)
    assert {path: path.read_bytes() for path in system.iterdir()} == before


def test_tune_says_what_it_cannot_do_and_goes_on(user):
    huge = "matmul m=400000 n=400000 k=400000"
    result = user("tune", huge, "matmul m=0 n=4 k=4", PRODUCT)
    assert result.returncode == 1
    assert "argument 1, line 1: a search needs at least" in result.stderr
    assert "a gain of" in result.stdout
    assert [record["problem"] for record in user.records()] == [PRODUCT]


def test_tune_resumes_after_ctrl_c(user):
    problems = [f"conv input=1x32x{side}x40 weight=32x32x3x3" for side in range(20, 40)]
    command = ["tilewave", "tune", "--json", *problems]
    with subprocess.Popen(command, env=user.env, stdout=subprocess.PIPE) as process:
        first = json.loads(process.stdout.readline())
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    stored = len(user.records())
    assert 0 < stored < len(problems)
    again = user("tune", "--json", *problems).records
    assert again[0]["ms"] == first["ms"]
    assert [record["chosen_by"] for record in again].count("record") == stored
    assert len(user.records()) == len(problems)


def test_logged_problems_tune_the_program_that_logged_them(user, tmp_path):
    x, weight, log = randn(2, 8, 9, 9).requires_grad_(), randn(8, 8, 3, 3), tmp_path / "log"

    def step(**settings):
        with tw.options(db_path=user.db, **settings), tw.trace() as calls:
            tw.conv2d(x.transpose(2, 3), weight).sum().backward()
        return [call["chosen_by"] for call in calls]

    assert step(log_problems=log) == ["estimate"] * 2
    assert user("tune", log).returncode == 0
    assert step() == ["record"] * 2


def test_a_search_leaves_the_callers_tensors_alone(user):
    x, weight, skip = randn(1, 16, 12, 12), randn(16, 16, 3, 3), randn(1, 16, 10, 10)
    copies = [tensor.clone() for tensor in (x, weight, skip)]
    with tw.options(db_path=user.db, find_mode="normal"), tw.trace() as calls:
        result = tw.conv2d(x, weight, residual=skip)
    assert calls[0]["chosen_by"] == "search"
    assert all(map(torch.equal, (x, weight, skip), copies))
    assert_close(result, functional.conv2d(x.double(), weight.double()) + skip)


def test_cudnn_benchmark_searches_once_for_shapes_near_each_other(user, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.setenv("MIOPEN_FIND_MODE", "2")
    with tw.options(db_path=user.db), tw.trace() as calls:
        for side in (20, 22, 60):
            tw.conv2d(randn(1, 16, side, side), randn(16, 16, 3, 3))
    assert [call["chosen_by"] == "search" for call in calls] == [True, False, True]


@pytest.fixture(params=["option", "cudnn", "algorithms"])
def determinism(request, monkeypatch):
    monkeypatch.setenv("MIOPEN_DEBUG_CONVOLUTION_DETERMINISTIC", "0")
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", request.param == "cudnn")
    torch.use_deterministic_algorithms(request.param == "algorithms")
    yield {"deterministic": True} if request.param == "option" else {}
    torch.use_deterministic_algorithms(False)


def test_deterministic_bits_depend_on_neither_threads_nor_the_database(user, tmp_path, determinism):
    user.plant(LAYER, "cpu_fft")
    x, weight = randn(1, 32, 24, 24).requires_grad_(), randn(32, 32, 3, 3).requires_grad_()

    def results(**settings):
        with tw.options(**determinism, **settings):
            y = tw.conv2d(x, weight, padding=1)
            return y, *torch.autograd.grad(y, (x, weight), y)

    expected = results(db_path=tmp_path / "empty", threads=1)
    for threads in (2, 5):
        found = results(db_path=user.db, threads=threads, find_mode="normal")
        assert all(map(torch.equal, found, expected))
