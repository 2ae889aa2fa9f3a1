import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import tilewave as tw
from support import DTYPES, assert_as_pytorch, assert_close, randn, tensors

pytestmark = pytest.mark.operation

SDPA = tw.scaled_dot_product_attention, functional.scaled_dot_product_attention
LENGTHS, WIDTHS = st.integers(1, 70), st.integers(1, 70)


@given(st.data(), st.sampled_from(DTYPES), LENGTHS, LENGTHS, WIDTHS, WIDTHS)
def test_sdpa_as_pytorch(data, dtype, queries, keys, width, value_width):
    batch = data.draw(st.lists(st.integers(1, 2), max_size=3))
    kv_heads, group = data.draw(st.integers(1, 2)), data.draw(st.integers(1, 3))
    q = data.draw(tensors((*batch, kv_heads * group, queries, width), dtype))
    k = data.draw(tensors((*batch, kv_heads, keys, width), dtype))
    v = data.draw(tensors((*batch, kv_heads, keys, value_width), dtype))
    shape = data.draw(st.sampled_from([(queries, keys), (1, keys), (*q.shape[:-1], keys)]))
    additive = data.draw(tensors(shape, dtype))
    masks = [{}, {"is_causal": True}, {"attn_mask": additive}, {"attn_mask": additive > -0.5}]
    scale = data.draw(st.sampled_from([None, 0.1]))
    options = data.draw(st.sampled_from(masks))
    assert_as_pytorch(*SDPA, q, k, v, scale=scale, enable_gqa=group > 1, **options)


def test_sdpa_broadcasts_its_leading_axes():
    assert_as_pytorch(*SDPA, randn(2, 3, 5, 8), randn(1, 1, 7, 8), randn(7, 4))
    assert_as_pytorch(*SDPA, randn(5, 8), randn(7, 8), randn(7, 4))
    assert_as_pytorch(*SDPA, randn(1, 1, 5, 8), randn(2, 3, 7, 8), randn(2, 3, 7, 4))


def test_sdpa_output_strides_match_pytorch():
    plain = randn(2, 3, 20, 16)
    for q in (plain, plain.transpose(1, 2).contiguous().transpose(1, 2)):
        for v in (plain, randn(2, 3, 20, 8)):
            assert SDPA[0](q, plain, v).stride() == SDPA[1](q, plain, v).stride()


@pytest.mark.parametrize("align", ["bottom_right", "top_left"])
@pytest.mark.parametrize(("queries", "keys"), [(20, 20), (7, 33), (33, 7), (5, 0)])
def test_causal_attention_with_bias_and_lse(align, queries, keys):
    q, k, v = randn(2, queries, 4, 16), randn(2, keys, 2, 16), randn(2, keys, 2, 24)
    bias = randn(4, 1, keys)
    output, lse = tw.attention(q, k, v, bias=bias, causal=True, align=align, return_lse=True)

    k, v = (x.double().repeat_interleave(2, dim=2) for x in (k, v))
    diagonal = keys - queries if align == "bottom_right" else 0
    hidden = ~torch.ones(queries, keys, dtype=torch.bool).tril(diagonal)
    scores = (torch.einsum("bqhd,bkhd->bhqk", q.double(), k) / 4 + bias).masked_fill(
        hidden, -torch.inf
    )
    assert_close(output, torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1).nan_to_num(), v))
    torch.testing.assert_close(lse, scores.logsumexp(-1).float())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 4, 1, 64), (1, 16, 8, 64), (1, 1024, 1, 512), (1, 2, 1, 40)])
def test_shapes_that_fail_elsewhere(dtype, shape):
    q, k, v = (randn(*shape, dtype=dtype, seed=seed).transpose(1, 2) for seed in range(3))
    assert_as_pytorch(*SDPA, q, k, v)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_bias_row_of_finfo_min_is_finite(dtype):
    q, bias = randn(1, 9, 2, 16, dtype=dtype), torch.zeros(9, 9, dtype=dtype)
    bias[4] = torch.finfo(dtype).min
    output = tw.attention(q, q, q, bias=bias)
    assert output.isfinite().all()
    assert output[0, 4].abs().sum() > 0


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"align": "middle"}, ValueError, "align"),
        ({"scale": "big"}, TypeError, "scale"),
        ({"bias": torch.ones(3, 5)}, ValueError, "bias"),
        ({"bias": torch.ones(4, 4, dtype=torch.int64)}, TypeError, "bias"),
        ({"window": (-1, 0)}, ValueError, "window: .* negative"),
        ({"window": 3}, TypeError, "window"),
        ({"window": (1.5, 0)}, TypeError, "window"),
        ({"dropout_p": 1.1}, ValueError, "dropout_p"),
        ({"dropout_p": float("nan")}, ValueError, "dropout_p"),
        ({"dropout_p": 0.1, "seed": 2**64}, ValueError, "seed"),
        ({"softcap": -1}, ValueError, "softcap"),
        ({"sink_tokens": -1}, ValueError, "sink_tokens"),
        ({"sink_logits": torch.ones(3)}, ValueError, "sink_logits"),
        ({"alibi_slopes": torch.ones(3)}, ValueError, "alibi_slopes"),
        ({"alibi_slopes": torch.ones(2, requires_grad=True)}, NotImplementedError, "alibi_slopes"),
        ({"kv_lengths": torch.ones(1)}, TypeError, "kv_lengths"),
        ({"kv_lengths": torch.tensor([5])}, ValueError, "kv_lengths: entry 0 is 5"),
        ({"kv_lengths": torch.tensor([-1])}, ValueError, "kv_lengths: entry 0 is -1"),
        ({"k_scale": 0.0}, ValueError, "k_scale"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    q = randn(1, 4, 2, 8)
    with pytest.raises(error, match=message):
        tw.attention(q, q, q, **options)
