"""Attention over keys and values that are stored in FP8."""

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import tilewave as tw
from plain_attention import assert_all_close, attention_options, plain_attention
from plain_fp8 import E4M3, FP8, assert_same, cast, relative_error
from support import DTYPES, randn
from test_attention_serving import empty_cache
from test_models import LANGUAGE_MODELS, PADDING, TOKENS, both_ways
from tilewave.transformers import Fp8Cache

SCALES = st.sampled_from([None, 0.25, torch.tensor([0.125, 0.03125])])


def per_element(scale):
    return torch.as_tensor(1.0 if scale is None else scale).reshape(-1, 1)


@pytest.mark.operation
@given(
    st.data(),
    st.sampled_from(DTYPES),
    st.sampled_from(FP8),
    st.sampled_from([1, 1, 3, 70]),
    st.integers(70, 150),
    st.sampled_from([24, 64, 128]),
)
def test_attention_reads_what_append_kv_wrote(data, dtype, codes, queries, keys, width):
    options = data.draw(attention_options(4))
    scales = {"k_scale": data.draw(SCALES), "v_scale": data.draw(SCALES)}
    q, kv = randn(2, queries, 4, width, dtype=dtype), randn(2, 2, keys, 2, width, dtype=dtype)
    *pages, table = empty_cache(2, keys, data.draw(st.integers(1, 40)), 2, width, dtype=codes)
    tw.append_kv(*kv, *pages, table, torch.zeros(2, dtype=torch.int32), **scales)

    factors = list(map(per_element, scales.values()))
    stored = [cast(x / factor, codes) for x, factor in zip(kv, factors, strict=True)]
    for written, expected in zip(pages, stored, strict=True):
        assert_same(written.double()[table].flatten(1, 2)[:, :keys], expected)
    values = (x.double() * factor for x, factor in zip(stored, factors, strict=True))
    expected = plain_attention(q, *values, **options)[0]
    lengths = torch.tensor([keys] * 2)
    paged = tw.attention_paged(q, *pages, table, lengths, **scales, **options)
    assert_all_close([paged, tw.attention(q, *stored, **scales, **options)], [expected] * 2, dtype)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k_scale": torch.ones(3)}, ValueError, "k_scale"),
        ({"v_scale": torch.ones(2).double()}, TypeError, "v_scale"),
        ({"q": randn(1, 4, 2, 8).requires_grad_()}, ValueError, "FP8 cache has no backward pass"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    x = randn(1, 4, 2, 8)
    with pytest.raises(error, match=message):
        tw.attention(**{"q": x, "k": x.to(E4M3), "v": x.to(E4M3)} | options).sum().backward()


@pytest.mark.parametrize("kind", LANGUAGE_MODELS)
@pytest.mark.parametrize("beams", [1, 2])
def test_generate_keeps_its_cache_in_fp8(kind, beams):
    plain, ours = both_ways(transformers.AutoModelForCausalLM, kind, **LANGUAGE_MODELS[kind])
    options = {"attention_mask": PADDING, "max_new_tokens": 3, "num_beams": beams}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    exact = plain.generate(TOKENS, **options).logits
    widened = plain.generate(TOKENS, past_key_values=Fp8Cache(plain.config), **options).logits
    with tw.trace() as calls:
        result = ours.generate(TOKENS, past_key_values=Fp8Cache(ours.config), **options)
    attentions = [call["problem"] for call in calls if call["op"] == "attention"]
    assert len(attentions) == 6
    assert all("kv_dtype=e4m3" in problem for problem in attentions)
    assert all(layer.keys.itemsize == 1 for layer in result.past_key_values.layers)
    assert relative_error(torch.stack(result.logits), torch.stack(widened)) < 1e-4
    assert relative_error(result.logits[0], exact[0]) < 0.1
