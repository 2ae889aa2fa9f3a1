import copy
import io
import json
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from torch.utils.checkpoint import checkpoint

import tilewave as tw
from plain_fp8 import RECIPES, dequantized, name_of, relative_error
from support import assert_close, randn
from tilewave import fp8

every_recipe = pytest.mark.parametrize("recipe", RECIPES, ids=name_of)


def linear(*sizes, **options):
    torch.manual_seed(0)
    return fp8.Linear(*sizes, **options)


def step(model, x, recipe, run=lambda model, x: model(x)):
    """The output, and the gradients of the input and the parameters."""
    x = x.detach().requires_grad_()
    model.zero_grad()
    with fp8.autocast(recipe is not None, recipe=recipe):
        y = run(model, x)
    y.backward(randn(*y.shape, dtype=y.dtype, seed=7))
    return y.detach(), x.grad, *(parameter.grad for parameter in model.parameters())


def ranges(layer):
    return layer.state_dict()["fp8.amax_range"].tolist()


@pytest.mark.operation
@every_recipe
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_all_three_products_are_in_low_precision(recipe, dtype):
    layer, x = linear(45, 27, dtype=dtype), randn(3, 7, 45, dtype=dtype)
    with tw.trace() as calls:
        results = step(layer, x, recipe)
    products = [(call["direction"], "fp8" in call) for call in calls if call["op"] == "matmul"]
    assert products == [("forward", True), ("backward", True), ("backward", True)]
    bound = 0.25 if isinstance(recipe, fp8.NVFP4) else 0.08
    in_float64 = step(copy.deepcopy(layer).double(), x.double(), None)
    for result, exact in zip(results, in_float64, strict=True):
        assert (result.dtype, result.shape) == (dtype, exact.shape)
        assert relative_error(result, exact) < bound


@pytest.mark.parametrize(
    ("recipe", "rows", "weight", "gradient"),
    [
        (fp8.CurrentScaling(), {}, {}, "e5m2"),
        (fp8.CurrentScaling(fp8.Format.E4M3), {}, {}, "e4m3"),
        (fp8.BlockScaling(power_of_two=False), {"block": 128}, {"block": (128, 128)}, "e4m3"),
        (fp8.MXFP8(fp8.Format.HYBRID), *[{"block": 32, "scale_dtype": "e8m0"}] * 2, "e5m2"),
    ],
)
@pytest.mark.parametrize(("tokens", "sizes"), [(1, (256, 5120)), (133, (712, 896))])
def test_padding_changes_no_scale(recipe, rows, weight, gradient, tokens, sizes):
    def rounded(matrix, dtype, options):
        return dequantized(fp8.quantize(matrix, dtype, **options))

    layer, x = linear(*sizes), randn(tokens, sizes[0])
    y, dx, dw, db = step(layer, x, recipe)
    w, dy = layer.weight, randn(*y.shape, seed=7)
    assert_close(y, rounded(x, "e4m3", rows) @ rounded(w, "e4m3", weight).T + layer.bias.detach())
    assert_close(dx, rounded(dy, gradient, rows) @ rounded(w.T, "e4m3", weight).T)
    assert_close(dw, rounded(dy.T, gradient, rows) @ rounded(x.T, "e4m3", rows).T)
    assert_close(db, dy.double().sum(0))


def test_outside_autocast_the_layer_is_pytorchs():
    layer, x = linear(8, 4), randn(3, 8)
    with fp8.autocast(), fp8.autocast(False):
        assert torch.equal(layer(x), torch.nn.functional.linear(x, layer.weight, layer.bias))
    assert list(layer.state_dict()) == ["weight", "bias"]


@every_recipe
def test_no_rows_give_zero_gradients(recipe):
    y, _, dw, db = step(linear(8, 4), randn(0, 8), recipe)
    assert (y.shape, dw.count_nonzero(), db.count_nonzero()) == ((0, 4), 0, 0)


def test_pytorchs_autocast_sets_the_outputs_type():
    with torch.autocast("cpu", torch.bfloat16):
        y, dx, dw, _ = step(linear(8, 4), randn(3, 8), fp8.MXFP8())
    assert (y.dtype, dx.dtype, dw.dtype) == (torch.bfloat16, torch.float32, torch.float32)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [8, 8, 8, 8, 8]),
        ({"amax_history_len": 2}, [8, 8, 2, 1, 4]),
        ({"amax_compute_algo": "most_recent"}, [8, 2, 1, 1, 4]),
        ({"amax_compute_algo": "most_recent", "margin": 2}, [32, 8, 4, 4, 16]),
        ({"amax_compute_algo": lambda history: history.sum(0)}, [8, 10, 11, 11, 15]),
        ({"scaling_factor_compute_algo": lambda _, scale, *__: scale * 2}, [224, 112, 56, 28, 14]),
    ],
)
def test_delayed_scales_follow_the_history(options, expected):
    layer, recipe, found = linear(4, 4), fp8.DelayedScaling(**options), []
    for amax in (8.0, 2.0, 1.0, 0.0, 4.0):
        step(layer, torch.full((2, 4), -amax), recipe)
        found.append(ranges(layer)[0])
    assert found == pytest.approx(expected)


def test_a_step_uses_the_scale_from_before_it_and_infinity_changes_none():
    layer, recipe = linear(1, 1, bias=False), fp8.DelayedScaling(amax_history_len=1)
    torch.nn.init.ones_(layer.weight)
    inputs = (1000.0, 1000.0, torch.inf, 2000.0, 2000.0)
    outputs = [step(layer, torch.tensor([[x]]), recipe)[0].item() for x in inputs]
    assert outputs == pytest.approx([448, 1000, 1000, 1000, 2000])


def test_scales_move_when_the_whole_loop_is_in_one_block():
    layer, found = linear(4, 4), []
    with fp8.autocast():
        for amax in (2.0, 4.0, 8.0):
            layer(torch.full((2, 4), amax)).sum().backward()
            found.append(ranges(layer)[0])
    assert found == [0, 2, 4]


def test_calibration_records_amaxes_and_changes_no_result():
    layer, x = linear(4, 4).eval(), randn(3, 4)
    with torch.no_grad(), fp8.autocast(False, calibrating=True):
        assert torch.equal(layer(x), torch.nn.functional.linear(x, layer.weight, layer.bias))
    assert ranges(layer)[:2] == [x.abs().max(), layer.weight.abs().max()]


def small_model():
    return torch.nn.Sequential(linear(24, 40), torch.nn.GELU(), linear(40, 24))


def through_safetensors(state):
    return safetensors.torch.load(safetensors.torch.save(state))


def through_weights_only(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("saved", [through_safetensors, through_weights_only])
def test_training_resumes_exactly_from_a_state_dict(saved):
    model, resumed, recipe = small_model(), small_model(), fp8.DelayedScaling(amax_history_len=3)
    for size in (9, 1):
        step(model, randn(5, 24) * size, recipe)
    resumed.load_state_dict(saved(model.state_dict()))
    for other in (resumed, copy.deepcopy(model)):
        twin = copy.deepcopy(model)
        for x in randn(4, 5, 24):
            assert all(map(torch.equal, step(twin, x, recipe), step(other, x, recipe)))


def test_a_damaged_scaling_state_is_refused():
    state = linear(4, 4).state_dict() | {"fp8.amax_history": torch.ones(4)}
    with pytest.raises(RuntimeError, match=r"fp8\.amax_history must be"):
        linear(4, 4).load_state_dict(state)


@every_recipe
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_changes_nothing(recipe, reentrant):
    def twice(model, x):
        return model(model(x))

    def twice_checkpointed(model, x):
        return twice(lambda x: checkpoint(model, x, use_reentrant=reentrant), x)

    plain, checkpointed = small_model(), small_model()
    for size in (1, 30, 0.1):
        x = randn(16, 24) * size
        torch.manual_seed(1)
        expected = step(plain, x, recipe, twice)
        torch.manual_seed(1)
        results = step(checkpointed, x, recipe, twice_checkpointed)
        assert all(map(torch.equal, results, expected))
    torch.testing.assert_close(checkpointed.state_dict(), plain.state_dict(), rtol=0, atol=0)


@every_recipe
def test_saved_activations_take_at_most_60_percent_of_bfloat16(recipe):
    layer, x, saved = linear(256, 64).bfloat16(), randn(128, 256).bfloat16().requires_grad_(), []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t)
    with hooks, fp8.autocast(recipe=recipe):
        layer(x)
    activations = [t for t in saved if t.data_ptr() != layer.weight.data_ptr()]
    assert (
        0.25 * x.nbytes <= sum(t.untyped_storage().nbytes() for t in activations) <= 0.6 * x.nbytes
    )


def test_a_compiled_model_trains_as_it_does_eagerly():
    recipe, model, compiled = fp8.DelayedScaling(), small_model(), small_model()
    compiled.compile(backend="aot_eager")
    for x in randn(2, 5, 24):
        torch.testing.assert_close(step(compiled, x, recipe), step(model, x, recipe))


RANK = """
import sys, torch
from tilewave import fp8
rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
alone = [torch.distributed.new_group([each]) for each in range(2)][rank]
found = []
for reduce, group in ((True, None), (False, None), (True, alone)):
    layer, recipe = fp8.Linear(4, 4), fp8.DelayedScaling(reduce_amax=reduce)
    for _ in range(2):
        with fp8.autocast(recipe=recipe, amax_reduction_group=group):
            y = layer(torch.full((2, 4), 3.0 + rank))
        y.backward(torch.full_like(y, 7.0 - rank))
    found.append(layer.state_dict()["fp8.amax_range"][::2].tolist())
print(found)
torch.distributed.destroy_process_group()
"""


def test_amaxes_are_reduced_over_the_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    commands = ([sys.executable, "-c", RANK, rank, tmp_path / "store"] for rank in "01")
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    found = [json.loads(rank.communicate(timeout=200)[0].splitlines()[-1]) for rank in ranks]
    assert found == [[[4, 7], [3, 7], [3, 7]], [[4, 7], [4, 6], [4, 6]]]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: fp8.DelayedScaling(amax_history_len=0), ValueError, "amax_history_len"),
        (lambda: fp8.DelayedScaling(amax_compute_algo="mean"), ValueError, "amax_compute_algo"),
        (lambda: fp8.DelayedScaling(margin=torch.inf), ValueError, "margin"),
        (lambda: fp8.MXFP8("e3m4"), ValueError, "fp8_format"),
        (lambda: fp8.BlockScaling(block_size=0), ValueError, "block_size"),
        (lambda: fp8.autocast(recipe=fp8.MXFP8).__enter__(), TypeError, "recipe"),
        (lambda: fp8.autocast(fp8.MXFP8()).__enter__(), TypeError, "recipe="),
        (lambda: linear(4, 4)(randn(2, 5)), ValueError, "input: .* 4 features"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()
