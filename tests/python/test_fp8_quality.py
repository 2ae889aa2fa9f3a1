"""What FP8 costs a model, on the text of Python's own manual. `pytest -s` prints the figures."""

import math
from functools import cache
from pydoc_data.topics import topics

import pytest
import torch
import transformers

from plain_fp8 import RECIPES, name_of
from tilewave import fp8

pytestmark = pytest.mark.full

TEXT = " ".join(" ".join(topics[name].split()) for name in sorted(topics))
STEPS, BATCH, LENGTH = 600, 8, 64
# Bolder training is chaotic: rounding alone then moves bfloat16's loss by 2% from CPU to CPU.
PEAK_RATE, MOST_GRADIENT_NORM = 2e-3, 1.0


@cache
def final_loss(recipe):
    """The mean over the last 50 steps, of a two-layer Llama that learns bytes."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 160, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=128, num_hidden_layers=2, **sizes)
    model = fp8.convert(transformers.LlamaForCausalLM(config), training=True)
    optimizer = torch.optim.AdamW(model.parameters(), PEAK_RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, PEAK_RATE, STEPS)
    windows = torch.tensor(list(TEXT.encode("ascii", "ignore"))).unfold(0, LENGTH, 1)
    losses = []
    for starts in torch.randint(len(windows), (STEPS, BATCH)):
        with torch.autocast("cpu", torch.bfloat16), fp8.autocast(recipe is not None, recipe=recipe):
            loss = model(windows[starts], labels=windows[starts]).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), MOST_GRADIENT_NORM)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return sum(losses[-50:]) / 50


@pytest.mark.parametrize("recipe", RECIPES, ids=name_of)
def test_a_transformer_learns_as_well_as_in_bfloat16(recipe):
    loss, expected = final_loss(recipe), final_loss(None)
    print(f"{name_of(recipe)}: {loss:.4f} against {expected:.4f}")
    assert expected < 2  # Counting letters alone gives about 3.1.
    assert loss == pytest.approx(expected, rel=0.1 if recipe == fp8.NVFP4() else 0.02)


@torch.no_grad()
def test_converted_gpt2_keeps_its_perplexity():
    name = "openai-community/gpt2"
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError as failure:
        pytest.skip(f"needs the weights of {name}: {failure}")
    passages = [TEXT[start : start + 4000] for start in range(0, len(TEXT) - 4000, len(TEXT) // 8)]
    tokens = tokenizer(passages[:8], truncation=True, max_length=256, return_tensors="pt").input_ids

    def perplexity():
        return math.exp(sum(model(row, labels=row).loss for row in tokens.split(1)) / len(tokens))

    layers = [m for m in model.modules() if isinstance(m, transformers.Conv1D)]
    expected, before = perplexity(), sum(layer.weight.nbytes for layer in layers)
    fp8.convert(model)
    result, scales = perplexity(), sum(layer.weight_scale.nbytes for layer in layers)
    print(f"{result:.2f} against {expected:.2f}; the scales add {scales / before:.2%}")
    assert result == pytest.approx(expected, rel=0.02)
    assert 4 * sum(layer.weight.nbytes for layer in layers) == before > 500 * scales
