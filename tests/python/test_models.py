"""Small models of transformers and diffusers with random weights, against stock PyTorch."""

import copy

import diffusers
import pytest
import torch
import transformers
from diffusers.models.attention_dispatch import dispatch_attention_fn
from diffusers.models.attention_processor import Attention, XFormersAttnProcessor

import tilewave as tw
from plain_attention import plain_attention
from support import assert_close, enabled, operations, python, randn
from tilewave.diffusers import TilewaveAttnProcessor

# Errors add up over layers; this is twice the bound of one Winograd convolution.
SLACK = 10
SMALL = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
GROUPED = SMALL | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
GROUPED |= {"initializer_range": 0.2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
LANGUAGE_MODELS = {
    "gpt2": SMALL | {"n_head": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None},
    "mistral": GROUPED | {"sliding_window": 4},
    "gemma2": GROUPED | {"sliding_window": 4, "attn_logit_softcapping": 0.05},
    "gpt_oss": GROUPED | {"sliding_window": 4, "num_local_experts": 2, "num_experts_per_tok": 1},
}
TOKENS = torch.randint(2, 50, (2, 9), generator=torch.Generator().manual_seed(0))
PADDING = torch.tensor([[1] * 9, [0] * 3 + [1] * 6])


def both_ways(maker, kind, **fields):
    """The same model with transformers' plain attention, and with ours."""
    models = []
    for name in ("eager", "tilewave"):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **fields)
        models.append(maker.from_config(config, attn_implementation=name).eval())
    return models


@pytest.mark.parametrize("kind", LANGUAGE_MODELS)
@pytest.mark.parametrize("mask", [torch.ones_like(PADDING), PADDING], ids=["whole", "padded"])
def test_language_models_train_and_generate(kind, mask):
    found = []
    for model in both_ways(transformers.AutoModelForCausalLM, kind, **LANGUAGE_MODELS[kind]):
        with tw.trace() as calls:
            logits = model(TOKENS, attention_mask=mask).logits[mask.bool()]
            logits.backward(randn(*logits.shape))
        gradients = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
        options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
        steps = model.generate(TOKENS, attention_mask=mask, **options).logits
        found.append((logits, gradients, torch.stack(steps)))
    assert operations(calls) == {("attention", "forward"), ("attention", "backward")}
    for expected, result in zip(*found, strict=True):
        assert_close(result, expected.double(), SLACK)


@pytest.mark.parametrize("queries", [1, 9])
def test_a_window_holds_without_a_mask(queries):
    q, k = randn(2, 4, queries, 8), randn(2, 2, 9, 8)
    attend = transformers.AttentionInterface()["tilewave"]
    output, _ = attend(torch.nn.Module(), q, k, k, None, sliding_window=4)
    expected, _ = plain_attention(*(x.transpose(1, 2) for x in (q, k, k)), window=(3, 0))
    assert_close(output, expected)


def test_an_encoder_and_decoder_with_position_bias():
    fields = {"vocab_size": 50, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1}
    with tw.trace() as calls:
        expected, result = (
            model(TOKENS, PADDING, decoder_input_ids=TOKENS[:, :5]).last_hidden_state
            for model in both_ways(transformers.AutoModel, "t5", **fields)
        )
    assert len(calls) == 3
    assert_close(result, expected.double(), SLACK)


def test_a_model_with_attention_of_its_own_is_refused():
    with pytest.raises(ValueError, match="bloom models cannot"):
        both_ways(transformers.AutoModel, "bloom", vocab_size=50, hidden_size=32)[1](TOKENS)


def test_the_name_is_registered_when_transformers_comes_second():
    program = """
import tilewave
from transformers import AttentionInterface
print("tilewave" in AttentionInterface())"""
    assert python(program) == "True"


def small_unet():
    return diffusers.UNet2DConditionModel(
        block_out_channels=(16, 32),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=12,
        attention_head_dim=2,
    ), {
        "sample": randn(2, 4, 8, 8),
        "timestep": 3,
        "encoder_hidden_states": randn(2, 9, 12),
        "encoder_attention_mask": PADDING,
    }


def small_vae():
    model = diffusers.AutoencoderKL(block_out_channels=(16,), norm_num_groups=4)
    return model, {"sample": randn(1, 3, 12, 10)}


def small_resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    return transformers.ResNetModel(config), {"pixel_values": randn(2, 3, 32, 32)}


def small_vit():
    config = transformers.ViTConfig(**SMALL, num_attention_heads=2, image_size=32, patch_size=8)
    return transformers.ViTModel(config), {"pixel_values": randn(2, 3, 32, 32)}


def small_whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 48}
    fields = {f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in sizes.items()}
    config = transformers.WhisperConfig(d_model=32, max_source_positions=20, **fields)
    inputs = {"input_features": randn(2, 80, 40), "decoder_input_ids": TOKENS}
    return transformers.WhisperModel(config), inputs


@pytest.mark.parametrize("make", [small_resnet, small_vit, small_whisper, small_unet, small_vae])
@pytest.mark.parametrize("linear", [False, True])
def test_an_unchanged_model(make, linear):
    torch.manual_seed(0)
    model, inputs = make()
    expected = model.eval()(**inputs)[0]
    with enabled(linear=linear) as calls:
        assert_close(model(**inputs)[0], expected.double(), SLACK)
    assert ("conv", "forward") in operations(calls)
    assert (("attention", "forward") in operations(calls)) == (make is not small_resnet)
    assert "PyTorch" not in tw.summary()


@pytest.mark.parametrize("make", [small_unet, small_vae])
@pytest.mark.parametrize("processor", [TilewaveAttnProcessor, XFormersAttnProcessor])
def test_diffusers_processors(make, processor):
    torch.manual_seed(0)
    model, inputs = make()
    expected = model.eval()(**inputs)[0]
    model.set_attn_processor(processor())
    with tw.trace() as calls:
        assert_close(model(**inputs)[0], expected.double(), SLACK)
    assert operations(calls) == {("attention", "forward")}


@pytest.mark.parametrize(
    "fields",
    [
        {"qk_norm": "rms_norm", "cross_attention_norm": "layer_norm"},
        {"scale_qk": False, "residual_connection": True, "rescale_output_factor": 2.0},
    ],
)
def test_our_processor_follows_the_layers_options(fields):
    torch.manual_seed(0)
    layer, x, context = (
        Attention(16, 12, heads=2, dim_head=8, **fields),
        randn(2, 5, 16),
        randn(2, 7, 12),
    )
    expected = copy.deepcopy(layer).double()(x.double(), context.double())
    layer.set_processor(TilewaveAttnProcessor())
    assert_close(layer(x, context), expected)


def test_our_processor_refuses_joint_attention():
    layer = Attention(16, added_kv_proj_dim=12, processor=TilewaveAttnProcessor())
    with pytest.raises(ValueError, match="a processor of its own kind"):
        layer(randn(2, 5, 16), randn(2, 7, 12))


def test_the_xformers_backend_of_diffusers():
    q, k = randn(2, 5, 4, 8), randn(2, 9, 2, 8)
    with tw.trace() as calls:
        result = dispatch_attention_fn(q, k, k, is_causal=True, enable_gqa=True, backend="xformers")
    assert len(calls) == 1
    assert_close(result, tw.attention(q, k, k, causal=True, align="top_left").double())
