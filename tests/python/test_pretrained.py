"""Models with their published weights, with and without enable()."""

import pytest
import torch
import transformers

from support import assert_close, enabled, randn

pytestmark = pytest.mark.full

IMAGE = {"pixel_values": randn(1, 3, 224, 224)}
TOKENS = torch.randint(50000, (1, 24), generator=torch.Generator().manual_seed(0))
SPEECH = {"input_features": randn(1, 80, 3000), "decoder_input_ids": TOKENS}
GENERATION = {"max_new_tokens": 4, "pad_token_id": 0}
GENERATION |= {"output_logits": True, "return_dict_in_generate": True}


def logits(model, inputs):
    if "input_ids" in inputs:
        return torch.cat(model.generate(**inputs, **GENERATION).logits)
    return model(**inputs).logits


@pytest.mark.parametrize(
    ("task", "name", "inputs", "served"),
    [
        ("ImageClassification", "microsoft/resnet-50", IMAGE, {"conv"}),
        ("ImageClassification", "google/vit-base-patch16-224", IMAGE, {"conv", "attention"}),
        ("CausalLM", "openai-community/gpt2", {"input_ids": TOKENS}, {"attention"}),
        ("SpeechSeq2Seq", "openai/whisper-tiny", SPEECH, {"conv", "attention"}),
    ],
)
@torch.no_grad()
def test_the_outputs_are_pytorchs(task, name, inputs, served):
    maker = getattr(transformers, f"AutoModelFor{task}")
    try:
        model = maker.from_pretrained(name, dtype=torch.float32).eval()
    except OSError as failure:
        pytest.skip(f"needs the weights of {name}: {failure}")
    expected = logits(model, inputs)
    with enabled() as calls:
        result = logits(model, inputs)
    assert {call["op"] for call in calls} == served
    assert_close(result, expected.double(), slack=10)  # Errors add up over the layers.
