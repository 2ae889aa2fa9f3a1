"""What the library asks of the GPU runtime, and what it does when the runtime fails."""

import os
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional

import tilewave as tw
from emulation import (
    DeviceTensor,
    emulator,
    failing,
    kernels_skipped,
    launches,
    needs_emulator,
    take_calls,
)
from support import assert_close, randn

pytestmark = needs_emulator

STREAM = 0x5EED


@pytest.fixture(autouse=True)
def _pytorchs_stream(monkeypatch):
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda gpu: SimpleNamespace(cuda_stream=STREAM + gpu)
    )


@pytest.fixture(autouse=True)
def _no_self_check():
    """It makes calls of its own, which test_self_check.py covers."""
    with tw.options(self_check=False):
        yield


def decode_inputs():
    """Attention that splits its keys, and so needs a workspace."""
    return [randn(1, 2, length, 64, seed=i).half() for i, length in enumerate((1, 2048, 2048))]


def test_device_tensors_use_pytorchs_stream_and_allocator_and_never_wait():
    inputs = decode_inputs()
    on_gpu = list(map(DeviceTensor.of, inputs))
    tw.scaled_dot_product_attention(*on_gpu)
    take_calls()
    allocated = DeviceTensor.allocated
    with tw.trace() as records:
        result = tw.scaled_dot_product_attention(*on_gpu)
    calls = take_calls()

    assert_close(result, functional.scaled_dot_product_attention(*(x.double() for x in inputs)))
    assert (result.device.index, records[0]["device"]) == (0, "gpu:0")
    assert records[0]["workspace"] > 0
    assert DeviceTensor.allocated - allocated == 2
    assert [launch.stream for launch in launches(calls)] == [STREAM, STREAM]
    harmless = ("LaunchKernel", "GetDevice", "CtxPush", "CtxPop")
    assert [call for call in calls if not any(word in call for word in harmless)] == []


def test_a_first_call_neither_allocates_nor_waits():
    x, weight = DeviceTensor.of(randn(1, 8, 9, 11)), DeviceTensor.of(randn(8, 8, 3, 3))
    take_calls()
    with tw.options(allow_tf32=False):  # PyTorch's switch for convolution starts on.
        assert_close(tw.conv2d(x, weight), functional.conv2d(x.double(), weight.double()))
    assert [c for c in take_calls() if any(w in c for w in ("Mem", "Malloc", "Sync"))] == []


def test_without_a_workspace_the_sum_is_not_split():
    inputs = decode_inputs()
    with tw.options(device="gpu:0", max_workspace=0), tw.trace() as records:
        result = tw.scaled_dot_product_attention(*inputs)
    assert records[0]["workspace"] == 0
    assert_close(result, functional.scaled_dot_product_attention(*(x.double() for x in inputs)))


def test_a_tight_workspace_gives_fewer_splits():
    inputs = decode_inputs()
    with tw.options(device="gpu:0"), tw.trace() as records:
        tw.scaled_dot_product_attention(*inputs)
        limit = records[0]["workspace"] - 1
        with tw.options(max_workspace=limit):
            result = tw.scaled_dot_product_attention(*inputs)
    assert 0 < records[1]["workspace"] <= limit
    assert_close(result, functional.scaled_dot_product_attention(*(x.double() for x in inputs)))


def test_a_split_sum_gives_the_same_bits_every_time():
    with tw.options(device="gpu:0"):
        first = tw.scaled_dot_product_attention(*decode_inputs())
        tw.matmul(randn(9, 900), randn(900, 9))
        assert torch.equal(tw.scaled_dot_product_attention(*decode_inputs()), first)


def test_tensors_must_be_where_the_call_runs():
    a = randn(4, 4)
    on_gpu = DeviceTensor.of(a)
    with pytest.raises(ValueError, match="other: is on cpu, but input is on cuda:0"):
        tw.matmul(on_gpu, a)
    with tw.options(device="cpu"), pytest.raises(ValueError, match="tensors are on gpu:0"):
        tw.matmul(on_gpu, on_gpu)
    with tw.options(device="gpu:7"), pytest.raises(ValueError, match="sees only 1 GPU"):
        tw.matmul(a, a)


def test_a_long_problem_is_cut_into_launches_that_cover_it():
    """8.8 TFLOP of fp32, on one row and one column of memory."""
    side, terms = 4096, 2**18
    a = DeviceTensor.of(torch.ones(1).expand(side, terms))
    b = DeviceTensor.of(torch.ones(1).expand(terms, side))
    take_calls()
    with kernels_skipped(), tw.trace() as records:
        tw.matmul(a, b)
    sizes = [launch.workgroups for launch in launches(take_calls())]
    assert sum(sizes) % (side // 128) ** 2 == 0
    assert records[0]["estimated_ms"] * max(sizes) / sum(sizes) < 100 < records[0]["estimated_ms"]
    assert records[0]["workspace"] < 100e6


def test_a_launch_that_fails_is_an_error():
    a = DeviceTensor.of(randn(4, 4))
    with failing("LaunchKernel", 719), pytest.raises(RuntimeError, match="launch failure"):
        tw.matmul(a, a)
    assert_close(tw.matmul(a, a), a.double() @ a.double())


def test_no_memory_is_a_memory_error():
    with tw.options(device="gpu:0"), failing("lloc", 2), pytest.raises(MemoryError, match="memory"):
        tw.matmul(randn(4, 4), randn(4, 4))


def test_each_failure_of_the_runtime_is_reported_and_survived(capfd):
    a, b = randn(5, 2000), randn(2000, 7)
    with tw.options(device="gpu:0"):
        tw.matmul(a, b)
        take_calls()
        tw.matmul(a, b)
        calls = take_calls()
        # Popping a context cannot fail once it was pushed, and freeing follows the result.
        first_free = next(i for i, call in enumerate(calls) if "Free" in call)
        for skipped, call in enumerate(calls[: first_free - 1]):
            if "CtxPop" in call:
                continue
            before = emulator().allocations()
            with failing("", 1, skipped), pytest.raises(RuntimeError, match=call.split()[0]):
                tw.matmul(a, b)
            assert emulator().allocations() == before
        with failing("Free", 1):
            tw.matmul(a, b)
        assert "not freed" in capfd.readouterr().err
        assert_close(tw.matmul(a, b), a.double() @ b.double())


@pytest.fixture
def switches():
    backends = torch.backends.cudnn, torch.backends.cuda.matmul
    before = [backend.allow_tf32 for backend in backends]
    yield backends
    backends[0].allow_tf32, backends[1].allow_tf32 = before


def test_tf32_follows_pytorchs_switches_unless_it_is_set(switches):
    x, weight = DeviceTensor.of(randn(8, 64, 32, 32)), DeviceTensor.of(randn(64, 64, 1, 1))
    a = DeviceTensor.of(randn(1024, 1024))

    def reduced():
        with kernels_skipped(), tw.trace() as records:
            tw.conv2d(x, weight)
            tw.matmul(a, a)
        return [record["precision"] != "f32" for record in records]

    with tw.options(allow_tf32=True):
        available = reduced()
    for conv, matmul in ((True, False), (False, True)):
        switches[0].allow_tf32, switches[1].allow_tf32 = conv, matmul
        assert reduced() == [conv and available[0], matmul and available[1]]
        with tw.options(allow_tf32=False):
            assert reduced() == [False, False]
    assert available == [os.environ["EMULATED_GPU"] in ("gfx1201", "gfx942", "gfx950", "sm_90")] * 2
