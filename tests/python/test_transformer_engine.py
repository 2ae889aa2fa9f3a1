"""Programs that are written for Transformer Engine."""

import pytest
import torch
from torch.nn import functional

import tilewave as tw
import transformer_engine.pytorch as te
from plain_fp8 import relative_error
from support import assert_close, python, randn
from transformer_engine.common import recipe

RECIPES = [
    recipe.DelayedScaling(fp8_format=recipe.Format.HYBRID, amax_history_len=16),
    recipe.Float8CurrentScaling(),
    recipe.Float8BlockScaling(),
    recipe.MXFP8BlockScaling(),
    recipe.NVFP4BlockScaling(),
]
X = randn(6, 2, 32)


def randomised(layer):
    for index, parameter in enumerate(layer.parameters()):
        parameter.data = randn(*parameter.shape, seed=index) / 4
    return layer, {name: p.detach().double() for name, p in layer.named_parameters()}


def test_the_third_argument_of_linear_is_not_the_bias():
    layer, p = randomised(te.Linear(32, 7, False))
    assert_close(layer(X), functional.linear(X.double(), p["weight"], p["bias"]))


def test_a_norm_whose_weight_is_centred_on_zero():
    layer, p = randomised(te.LayerNorm(32, zero_centered_gamma=True))
    assert_close(layer(X), functional.layer_norm(X.double(), [32], 1 + p["weight"], p["bias"]))


def test_layer_norm_linear_returns_what_it_is_asked_for():
    options = {"return_bias": True, "return_layernorm_output": True}
    layer, p = randomised(te.LayerNormLinear(32, 8, parameters_split=("q", "k"), **options))
    normed = functional.layer_norm(X.double(), [32], p["layer_norm_weight"], p["layer_norm_bias"])
    weight, bias = (torch.cat([p[f"q_{name}"], p[f"k_{name}"]]) for name in ("weight", "bias"))
    for result, expected in zip(layer(X), (normed @ weight.T, bias, normed), strict=True):
        assert_close(result, expected)


def test_a_gated_mlp():
    options = {"activation": "swiglu", "normalization": "RMSNorm", "bias": False}
    layer, p = randomised(te.LayerNormMLP(32, 20, **options))
    normed = functional.rms_norm(X.double(), [32], p["layer_norm_weight"], 1e-5)
    gate, values = (normed @ p["fc1_weight"].T).chunk(2, -1)
    assert_close(layer(X), (functional.silu(gate) * values) @ p["fc2_weight"].T)


@pytest.mark.parametrize("chosen", RECIPES, ids=lambda chosen: type(chosen).__name__)
def test_a_transformer_layer_trains_by_each_recipe(chosen):
    torch.manual_seed(0)
    layer = te.TransformerLayer(32, 48, 4, hidden_dropout=0, attention_dropout=0)
    expected = layer(X) - X
    with tw.trace() as calls:
        with te.fp8_autocast(enabled=True, fp8_recipe=chosen):
            result = layer(X)
        result.square().sum().backward()
    assert sum(call["op"] == "matmul" and "fp8" in call for call in calls) == 12
    assert relative_error(result - X, expected) < (0.3 if chosen is RECIPES[-1] else 0.08)
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


def test_a_transformer_layer_is_causal_along_its_first_axis():
    layer = te.TransformerLayer(32, 48, 4, num_gqa_groups=2).eval()
    assert_close(layer(X[:3]), layer(X)[:3].double())


def test_pickled_scaling_state_is_passed_over():
    layer = te.Linear(4, 4)
    state = {"weight": randn(4, 4), "bias": randn(4), "_extra_state": torch.ones(9).byte()}
    layer.load_state_dict(state)
    assert torch.equal(layer.weight, state["weight"])


def test_an_option_that_is_not_there_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="tp_size"):
        te.Linear(4, 4, tp_size=2)
    with pytest.raises(NotImplementedError, match="window_size"):
        te.TransformerLayer(32, 48, 4, window_size=(0, 0))


ACCELERATE = """
import torch, tilewave as tw, transformer_engine.pytorch as te
from accelerate import Accelerator
from accelerate.utils import TERecipeKwargs
from torch import nn

torch.manual_seed(0)
recipe = TERecipeKwargs(amax_history_len=8)
accelerator = Accelerator(mixed_precision="fp8", kwargs_handlers=[recipe])
model = nn.Sequential(nn.Linear(16, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 16))
model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), 0.01))
assert isinstance(model[0], te.Linear) and isinstance(model[1], te.LayerNorm)
x, losses = torch.randn(64, 16, device=accelerator.device), []
with tw.trace() as calls:
    for _ in range(60):
        optimizer.zero_grad()
        losses.append(nn.functional.mse_loss(model(x).float(), x.flip(1)))
        accelerator.backward(losses[-1])
        optimizer.step()
print(sum(call["op"] == "matmul" and "fp8" in call for call in calls))
print((losses[-1] / losses[0]).item())
"""


def test_a_model_trains_through_accelerates_conversion():
    products, loss = python(ACCELERATE).split()[-2:]
    assert int(products) == 60 * 5
    assert float(loss) < 0.05
