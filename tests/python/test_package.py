"""What every function of the package shares: array kinds, options, traces, threads and forks."""

import os
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewave as tw
from support import assert_close, python, randn, tilewave


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_numpy_arrays_with_reversed_and_broadcast_axes(dtype):
    a = (np.arange(60).reshape(6, 10) % 5).astype(dtype)[::-1, ::2]
    b = np.broadcast_to(np.arange(7).astype(dtype), (5, 7))
    result = tw.matmul(a, b)
    assert type(result) is np.ndarray
    assert result.dtype == dtype
    np.testing.assert_array_equal(result.astype(float), a.astype(float) @ b.astype(float))


def test_numpy_arrays_of_the_other_byte_order():
    a = np.arange(4, dtype=">f4").reshape(2, 2)
    np.testing.assert_array_equal(tw.matmul(a, a), [[2, 3], [6, 11]])


def test_numpy_needs_no_pytorch_and_copies_nothing():
    program = """
import sys, tracemalloc, numpy as np, tilewave as tw
x = np.ones((1, 4000, 2, 512), np.float32)[:, ::-2]
tracemalloc.start()
out, lse = tw.attention(x[:, :2], x, x, return_lse=True)
print(out.shape, lse.dtype, tracemalloc.get_traced_memory()[1] < 1e6, "torch" in sys.modules)"""
    assert python(program) == "(1, 2, 2, 512) float32 True False"


def test_parameters_need_no_gradient_outside_training():
    layer, x = torch.nn.Linear(4, 3), randn(2, 4)
    assert tw.linear(x, layer.weight, layer.bias).requires_grad
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_close(tw.linear(x, layer.weight, layer.bias), layer(x).double())


def test_a_trace_has_a_record_for_each_call():
    x, weight = randn(1, 4, 8, 8).half(), randn(6, 4, 3, 3).half()
    with tw.trace() as outer:
        tw.matmul(x, x)
        with tw.trace() as inner, tw.options(solver="implicit_gemm"):
            tw.conv2d(x, weight)
    tw.matmul(x, x)
    assert [call["op"] for call in outer] == ["matmul", "conv"]
    expected = {"direction": "forward", "dtype": "f16", "precision": "f32", "device": "cpu"}
    expected |= {"solver": "cpu_implicit_gemm", "family": "implicit_gemm", "workspace": 0}
    expected |= {"input": [1, 4, 8, 8], "weight": [6, 4, 3, 3], "output": [1, 6, 6, 6]}
    assert [{key: call[key] for key in expected} for call in inner] == [expected]


def family_used():
    with tw.trace() as calls:
        tw.conv2d(randn(8, 64, 8, 8), randn(64, 64, 1, 1))
    return calls[0]["family"]


def test_options_nest_and_stay_in_their_thread():
    usual = family_used()
    other = "gemm" if usual == "implicit_gemm" else "implicit_gemm"
    with tw.options(solver=other), ThreadPoolExecutor(1) as pool:
        with tw.options(solver=usual):
            assert family_used() == usual
        with tw.options(threads=1, deterministic=True):
            assert family_used() == other
        assert pool.submit(family_used).result() == usual
    assert family_used() == usual


def test_a_forced_solver_that_does_not_apply_is_an_error():
    with tw.options(solver="gemm"), pytest.raises(ValueError, match="does not apply"):
        tw.conv2d(randn(1, 4, 8, 8), randn(4, 4, 3, 3))


@pytest.mark.parametrize("settings", [{"thread": 1}, {"threads": -1}, {"cpu_isa": "mmx"}])
def test_a_bad_setting_fails_at_once(settings):
    with pytest.raises(ValueError, match=next(iter(settings))), tw.options(**settings):
        pytest.fail("the block ran")


def test_logged_problems_can_be_run(tmp_path):
    log, q = tmp_path / "problems.txt", randn(1, 2, 9, 8).transpose(1, 2)
    with tw.options(log_problems=log):
        for _ in range(2):
            tw.attention(q, q, q, causal=True)
            tw.linear(q, randn(5, 8))
    assert len(log.read_text().splitlines()) == 2
    assert [record["ok"] for record in tilewave("run", "--json", log).records] == [True, True]


def test_a_length_that_changes_with_every_call_keeps_the_cache_bounded():
    x, weight = torch.ones(1, 1, 3000), torch.ones(1, 1, 3)
    for length in range(3, 3000):
        assert tw.conv1d(x[..., :length], weight).sum() == 3 * (length - 2)
    assert len(tw._dispatch._calls) <= tw._dispatch.MAX_CACHED_PLANS


def test_calls_from_several_threads():
    def work(seed):
        a, b = randn(100 + seed, 300), randn(300, 200, seed=seed)
        assert_close(tw.matmul(a, b), a.double() @ b.double())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(24)))


@pytest.mark.parametrize("early_import", ["import tilewave; tilewave.matmul(a, a)", ""])
def test_pytorchs_threads_are_shared_but_not_across_a_fork(early_import):
    program = f"""
import os, signal, torch
torch.set_num_threads(2)
a = torch.ones(400, 400)
(a @ a).exp()
before = len(os.listdir("/proc/self/task"))
{early_import}
print(len(os.listdir("/proc/self/task")) - before, flush=True)
if os.fork() == 0:
    signal.alarm(60)
    import tilewave
    os._exit(0 if tilewave.matmul(a, a)[399, 399].item() == 400 else 1)
print(os.wait()[1])"""
    assert python(program, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}).split() == ["0", "0"]


@pytest.mark.parametrize(("function", "name"), [(tw.conv2d, "weight"), (tw.matmul, "other")])
def test_a_missing_operand_is_named(function, name):
    with pytest.raises(TypeError, match=f"{name}: is NoneType"):
        function(randn(1, 1, 4, 4), None)
