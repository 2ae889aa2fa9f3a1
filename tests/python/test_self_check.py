"""The check of GPU kernels before their first use, and searches on a GPU, with injected faults."""

import os
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional

import tilewave as tw
from emulation import DeviceTensor, emulator, failing, launches, needs_emulator, take_calls
from support import assert_close, randn

pytestmark = needs_emulator

STREAM = 0x5EED
# Large enough that the estimates put `direct` first on every GPU.
DEPTHWISE = "conv dtype=f16 input=4x64x28x28 weight=64x1x3x3 groups=64 layout=nhwc"
PRODUCT = "matmul dtype=f16 m=40 n=48 k=64"


@pytest.fixture(autouse=True)
def _own_database(user, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=STREAM))
    user.env["TILEWAVE_DEVICE"] = "gpu:0"
    with tw.options(db_path=user.db):
        yield


def multiply(rows=40):
    """Returns the call's record, and the launches that were not on the caller's stream."""
    a, b = randn(rows, 64).half(), randn(64, 48).half()
    take_calls()
    with tw.trace() as records:
        result = tw.matmul(DeviceTensor.of(a), DeviceTensor.of(b))
    assert_close(result, a.double() @ b.double())
    return records[0], [launch for launch in launches(take_calls()) if launch.stream != STREAM]


def test_a_kernel_is_checked_once_on_a_stream_of_its_own():
    before = emulator().allocations()
    _, checks = multiply()
    assert len({launch.kernel for launch in checks}) == 2  # The other is for unaligned data.
    assert all(launch.stream != 0 for launch in checks)
    assert multiply(rows=48)[1] == []
    assert emulator().allocations() == before


@pytest.mark.parametrize("how", ["wrong", "idle", "crash"])
def test_a_faulty_kernel_is_set_aside_with_one_warning(user, how):
    fault = {"EMULATED_GPU_FAULT": f"{how}:tw_direct_f16_*"}
    assert user.one("explain", DEPTHWISE)["family"] == "direct"
    result = user("run", "--json", DEPTHWISE, f"{DEPTHWISE} bias", **fault)
    assert [(r["ok"], r["family"] == "direct") for r in result.records] == [(True, False)] * 2
    assert result.stderr.count("warning") == result.stderr.count("failed its self-check") == 1
    unchecked = user("run", DEPTHWISE, "--self_check=off", **fault)
    assert unchecked.returncode == 1


def test_a_verdict_holds_until_the_driver_changes_or_the_database_is_cleaned(user):
    user("run", DEPTHWISE, EMULATED_GPU_FAULT="wrong:tw_direct_f16_*")
    (direct,) = [c for c in user.one("explain", DEPTHWISE)["candidates"] if c["family"] == "direct"]
    assert direct["reason"].startswith("failed the self-check in tw_direct_f16_")
    assert "Set aside" in user("db", "list").stdout
    assert user.one("run", DEPTHWISE, EMULATED_GPU_DRIVER="2")["family"] == "direct"
    user("db", "clean")
    assert user.one("run", DEPTHWISE)["family"] == "direct"


def test_a_runtimes_error_is_not_held_against_a_kernel_for_later(user):
    user("run", DEPTHWISE, EMULATED_GPU_FAULT="crash:tw_direct_f16_*")
    assert user.one("run", DEPTHWISE)["family"] == "direct"


@pytest.mark.parametrize(
    ("problem", "kernels"),
    [
        (PRODUCT, "tw_matmul_*along*"),
        ("conv dtype=bf16 input=1x64x6x6 weight=64x64x3x3 stride=2 layout=nhwc", "tw_conv_*along*"),
        ("attention dtype=f16 q=1x20x2x64", "tw_attention_*resident"),
        ("attention dtype=f16 q=1x20x2x64 direction=backward", "tw_attention_gradient_*resident"),
    ],
)
def test_the_gathering_kernels_stand_in_for_the_fast_ones(user, problem, kernels):
    record = user.one("run", problem, EMULATED_GPU_FAULT=f"wrong:{kernels}")
    assert (record["ok"], "gather" in record["configuration"]) == (True, True)


def test_with_no_kernel_left_the_call_fails_and_says_why(user):
    result = user("run", PRODUCT, EMULATED_GPU_FAULT="wrong:*")
    assert result.returncode == 1
    assert "no solver: gpu_tiled failed the self-check" in result.stderr


def test_the_check_and_the_search_wait_for_the_end_of_a_capture():
    with tw.options(find_mode="hybrid"):
        emulator().capture(STREAM)
        try:
            record, others = multiply()
        finally:
            emulator().capture(None)
        assert (record["chosen_by"], others) == ("estimate", [])
        record, others = multiply()
        assert (record["chosen_by"], others != []) == ("search", True)


def test_without_memory_for_the_check_the_call_still_runs():
    with failing("lloc", 2, count=100):
        assert multiply()[1] == []
    assert multiply(rows=48)[1] != []


def test_a_search_does_not_store_a_wrong_winner(user):
    """A kernel that does nothing is the fastest of all."""
    result = user("tune", DEPTHWISE, "--self_check=off", EMULATED_GPU_FAULT="idle:tw_direct_*")
    assert "gpu_direct" in result.stderr
    assert "left out of the search" in result.stderr
    (record,) = user.records()
    assert (record["device"], record["family"] == "direct") == ("gpu:0", False)
    assert record["hardware"].startswith(os.environ["EMULATED_GPU"])


def test_a_faulty_gradient_kernel_never_reaches_the_caller(monkeypatch):
    monkeypatch.setenv("EMULATED_GPU_FAULT", "wrong:tw_direct_weights_*")
    x, weight = randn(2, 8, 9, 9), randn(8, 1, 3, 3).requires_grad_()
    with tw.options(device="gpu:0"):
        (found,) = torch.autograd.grad(tw.conv2d(x, weight, groups=8).sum(), weight)
    exact = weight.double()
    (expected,) = torch.autograd.grad(functional.conv2d(x.double(), exact, groups=8).sum(), exact)
    assert_close(found, expected, slack=2)
