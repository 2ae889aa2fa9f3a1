import copy
import json

import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch import nn

import tilewave as tw
from plain_fp8 import E4M3, RECIPES, dequantized, name_of, relative_error
from support import assert_close, randn
from tilewave import fp8

X = randn(5, 200)


def model_of(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(200, 136), nn.LayerNorm(136), nn.Linear(136, 8, bias=False))


def with_weights(model, weights):
    """A float64 copy."""
    twin = copy.deepcopy(model).double()
    twin.load_state_dict(weights, strict=False)
    return twin


@pytest.mark.operation
@pytest.mark.parametrize("recipe", [None, *RECIPES[1:]], ids=name_of)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_converted_layer_multiplies_by_its_quantised_weight(recipe, dtype):
    layer = model_of()[0].to(dtype)
    original, x = layer.weight.detach(), X.to(dtype, copy=True).requires_grad_()
    assert fp8.convert(layer, recipe=recipe) is layer
    weight = dequantized(layer.quantized)
    assert relative_error(weight, original.double()) < (0.13 if recipe == fp8.NVFP4() else 0.03)
    y, gradient = layer(x), randn(5, 136, dtype=dtype)
    assert_close(y, x.double() @ weight.T + layer.bias.double())
    y.backward(gradient)
    assert_close(x.grad, gradient.double() @ weight)


def test_under_autocast_the_input_is_quantised_too():
    layer = fp8.convert(model_of()[2])
    x, weight = randn(3, 136), dequantized(layer.quantized)
    with fp8.autocast(recipe=fp8.MXFP8()):
        assert_close(layer(x), dequantized(fp8.quantize(x, recipe=fp8.MXFP8())) @ weight.T)
    layer.load_state_dict(layer.state_dict() | {"input_scale": torch.tensor([0.004])})
    with fp8.autocast():
        assert_close(layer(x), dequantized(fp8.quantize(x, scale=0.004)) @ weight.T)


def test_a_cast_of_the_model_leaves_codes_and_scales_alone():
    model = fp8.convert(model_of())
    before = dequantized(model[0].quantized)
    assert model.half()(X.half()).dtype == torch.float16
    assert torch.equal(dequantized(model[0].quantized), before)


def test_tied_skipped_and_customised_layers_stay():
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    layers = {name: nn.Linear(4, 4) for name in ("head", "gate", "gated", "plain")}
    model = nn.ModuleDict(layers | {"embedding": nn.Embedding(4, 4), "doubling": Doubling(4, 4)})
    model.head.weight = model.embedding.weight
    fp8.convert(model, skip=["gate"])
    converted = [name for name, m in model.items() if isinstance(m, fp8.QuantizedLinear)]
    assert converted == ["gated", "plain"]


@pytest.mark.parametrize("training", [False, True])
@torch.no_grad()
def test_pytorchs_encoder_calls_the_converted_layers(training):
    torch.manual_seed(0)
    model, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), randn(2, 5, 16)
    expected = model(x)
    with tw.trace() as calls, fp8.autocast(training):
        result = fp8.convert(model, training=training)(x)
    assert sum(call["op"] == "matmul" for call in calls) == 2
    assert relative_error(result, expected) < 0.03


def test_conversion_for_training_keeps_the_parameters():
    model = model_of()
    before = list(model.parameters())
    fp8.convert(model, training=True)
    assert isinstance(model[0], fp8.Linear)
    assert list(map(id, model.parameters())) == list(map(id, before))


def test_a_converted_model_compiles_to_one_graph():
    model = fp8.convert(model_of())
    with torch.no_grad():
        assert torch.equal(torch.compile(model, backend="aot_eager", fullgraph=True)(X), model(X))


CONVENTIONS = {
    "deepseek": ("weight_scale_inv", {"block": (128, 128)}),
    "deepseek in e8m0": ("weight_scale_inv", {"block": (128, 128), "scale_dtype": "e8m0"}),
    "tensor": ("weight_scale", {}),
    "row": ("weight_scale", {"block": (1, None)}),
    "block": ("weight_scale", {"block": (64, 64)}),
    "old comfyui": ("scale_weight", {"dtype": "e5m2"}),
    "bare": (None, {"scale": 1.0}),
}


def stored(model, name, options):
    """A checkpoint, and the weights that it stands for."""
    state, weights = model.state_dict(), {}
    for layer in ("0.", "2."):
        weight = fp8.quantize(state[layer + "weight"], **options)
        state[layer + "weight"], weights[layer + "weight"] = weight.data, dequantized(weight)
        if name:
            state[layer + name] = weight.scale.squeeze() if not any(weight.block) else weight.scale
    if name == "scale_weight":
        state["scaled_fp8"] = torch.zeros(0, dtype=E4M3)
    return state, weights


def load_file(path):
    return fp8.convert(model_of(1), checkpoint=path)


def load_into_an_empty_model(path):
    with torch.device("meta"):
        model = model_of(1)
    return fp8.convert(model, checkpoint=path.parent)


def load_to_train(path):
    return fp8.convert(model_of(1), training=True, checkpoint=str(path))


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("load", [load_file, load_into_an_empty_model, load_to_train])
def test_checkpoints_load_in_each_convention(tmp_path, convention, load):
    state, weights = stored(model_of(), *CONVENTIONS[convention])
    save_file(state, tmp_path / "model.safetensors")
    expected = with_weights(model_of(), weights)(X.double())
    assert_close(load(tmp_path / "model.safetensors")(X), expected)

    model = fp8.convert(model_of(1), skip="2")
    model.load_state_dict(state)
    assert_close(model(X), expected)


@pytest.mark.parametrize("recipe", [None, fp8.MXFP8(), fp8.NVFP4()], ids=name_of)
def test_a_converted_model_saves_and_loads(tmp_path, recipe):
    model = fp8.convert(model_of(), recipe=recipe)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    assert torch.equal(load_file(tmp_path / "model.safetensors")(X), model(X))
    other = fp8.convert(model_of(1), recipe=recipe)
    other.load_state_dict(model_of().state_dict())
    assert torch.equal(other(X), model(X))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_take_their_block_size_from_the_config(tmp_path, encoding):
    state, weights = stored(model_of(), "weight_scale_inv", {"block": (100, 100)})
    for index, keys in enumerate((list(state)[:3], list(state)[3:])):
        save_file({key: state[key] for key in keys}, tmp_path / f"model-{index}.SafeTensors")
    config = json.dumps({"quantization_config": {"weight_block_size": [100, 100]}}, indent=1)
    (tmp_path / "config.json").write_text(config, encoding, newline="\r\n")
    assert_close(load_file(tmp_path)(X), with_weights(model_of(), weights)(X.double()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"2.weight_scale": torch.ones(7, 300)}, r"2\.weight_scale: .* fits no blocks"),
        ({"2.weight_scale_inv": torch.ones(())}, "beside weight_scale_inv"),
        ({"2.weight": torch.ones(3, 3).to(E4M3)}, r"2\.weight: shape"),
        ({"2.input_scale": torch.ones(2)}, "input_scale: .* one value"),
        ({"1.bias": torch.ones(3)}, r"1\.bias has shape"),
        ({"1.bias": None}, r"lacks 1 .* 1\.bias"),
    ],
)
def test_a_bad_checkpoint_is_named_and_leaves_the_model_as_it_was(change, message):
    state = stored(model_of(), "weight_scale", {})[0] | change
    model = model_of(1)
    with pytest.raises(ValueError, match=message):
        fp8.convert(model, checkpoint={key: x for key, x in state.items() if x is not None})
    assert torch.equal(model(X), model_of(1)(X))


def test_a_missing_or_cut_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no safetensors file"):
        load_file(tmp_path)
    save_file(model_of().state_dict(), path := tmp_path / "cut.safetensors")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"cut\.safetensors is not a whole"):
        load_file(path)


@torch.no_grad()
def test_gpt2s_transposed_layers_are_converted():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=1, n_head=4)
    model, tokens = transformers.GPT2LMHeadModel(config).eval(), torch.arange(9)[None]
    expected = model(tokens).logits
    for training in (True, False):
        with tw.trace() as calls, fp8.autocast(training):
            result = fp8.convert(model, training=training)(tokens).logits
        assert sum(call["op"] == "matmul" for call in calls) == 4 + training  # The head is tied.
        assert relative_error(result, expected) < 0.06
