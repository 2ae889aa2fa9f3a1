import itertools
import threading

import numpy
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import tilewave as tw
from plain_attention import (
    assert_all_close,
    assert_same_with_gradients,
    attention_options,
    plain_attention,
)
from support import DTYPES, randn, tensors

pytestmark = pytest.mark.operation

LENGTHS, WIDTHS = st.integers(1, 70), st.integers(1, 40)


@given(st.data(), st.sampled_from(DTYPES), LENGTHS, LENGTHS, WIDTHS, WIDTHS)
def test_every_option_combines(data, dtype, queries, keys, width, value_width):
    batch, kv_heads, group = (data.draw(st.integers(1, 2)) for _ in range(3))
    heads = kv_heads * group
    options = data.draw(attention_options(heads))
    if data.draw(st.booleans()):
        options["kv_lengths"] = torch.tensor([data.draw(st.integers(0, keys))] * batch)
    leaves = {
        "q": data.draw(tensors((batch, queries, heads, width), dtype)),
        "k": data.draw(tensors((batch, keys, kv_heads, width), dtype)),
        "v": data.draw(tensors((batch, keys, kv_heads, value_width), dtype)),
    }
    if "sink_logits" in options:
        leaves["sink_logits"] = options.pop("sink_logits")
    if data.draw(st.booleans()):
        shape = [data.draw(st.sampled_from([1, n])) for n in (batch, heads, queries, keys)]
        leaves["bias"] = data.draw(tensors(shape[data.draw(st.integers(0, 3)) :], dtype))

    def call(function, **more):
        return lambda *values: function(**dict(zip(leaves, values, strict=True)), **options, **more)

    ours = call(tw.attention, return_lse=True)
    assert_same_with_gradients(ours, call(plain_attention), list(leaves.values()))


@given(
    st.data(),
    st.sampled_from(DTYPES),
    st.lists(st.tuples(*[st.integers(0, 40)] * 2), min_size=1, max_size=4),
)
def test_packed_sequences_are_separate(data, dtype, lengths):
    rows = [[0, *itertools.accumulate(side)] for side in zip(*lengths, strict=True)]
    options = data.draw(attention_options(4))
    offsets = [torch.tensor(side, dtype=torch.int32) for side in rows]

    def one_by_one(q, k, v):
        parts = [
            plain_attention(q[None, a:b], k[None, c:d], v[None, c:d], **options)
            for (a, b), (c, d) in zip(*map(itertools.pairwise, rows), strict=True)
        ]
        return torch.cat([out[0] for out, _ in parts]), torch.cat([lse[0] for _, lse in parts], 1)

    shapes = (rows[0][-1], 4, 24), (rows[1][-1], 2, 24), (rows[1][-1], 2, 16)
    assert_same_with_gradients(
        lambda *qkv: tw.attention_varlen(*qkv, *offsets, return_lse=True, **options),
        one_by_one,
        [randn(*shape, dtype=dtype) for shape in shapes],
    )


@pytest.mark.parametrize(
    ("offsets", "options", "message"),
    [
        ([1, 3, 6], {}, "entry 0 is 1"),
        ([0, 4, 3, 6], {}, "entry 2 is 3"),
        ([0, 3, 7], {}, "entry 2 is 7"),
        ([0, 3, 5], {}, "entry 2 is 5"),
        ([0, 2, 6], {"max_seqlen_q": 3}, "max_seqlen_q is 3"),
        ([], {}, "is empty"),
    ],
)
def test_bad_offsets_are_named(offsets, options, message):
    q, offsets = randn(6, 2, 8), torch.tensor(offsets, dtype=torch.int64)
    with pytest.raises(ValueError, match=f"cu_seqlens_q: .*{message}"):
        tw.attention_varlen(q, q, q, offsets, offsets, **options)


@pytest.mark.parametrize(
    "shapes",
    [
        [(2, 4, 9, 8), (2, 4, 11, 8), (2, 4, 11, 5), (4, 1, 11)],
        [(2, 4, 9, 8), (1, 1, 11, 8), (11, 8), (9, 11)],
        [(3, 2, 2, 9, 8), (2, 2, 11, 8), (3, 1, 2, 11, 8), (3, 1, 1, 9, 11)],
        [(9, 8), (11, 8), (11, 8), (1, 11)],
    ],
)
def test_sdpa_gradients_as_pytorch(shapes):
    assert_same_with_gradients(
        lambda *inputs: (tw.scaled_dot_product_attention(*inputs),),
        lambda *inputs: (functional.scaled_dot_product_attention(*inputs),),
        [randn(*shape, seed=seed) for seed, shape in enumerate(shapes)],
    )


def test_sdpa_keeps_pytorchs_strides_when_it_trains():
    plain = randn(2, 3, 20, 16).requires_grad_()
    for q in (plain, plain.transpose(1, 2).contiguous().transpose(1, 2)):
        expected = functional.scaled_dot_product_attention(q, plain, plain).stride()
        assert tw.scaled_dot_product_attention(q, plain, plain).stride() == expected


def test_one_head_of_width_512():
    leaves = [randn(1, 1024, 1, 512, dtype=torch.float16, seed=seed) for seed in range(3)]
    assert_same_with_gradients(
        lambda *qkv: (tw.attention(*qkv),), lambda *qkv: plain_attention(*qkv)[:1], leaves
    )


@pytest.mark.parametrize("result", [0, 1])
def test_a_gradient_may_reach_one_result_and_one_input(result):
    q, k = randn(1, 9, 2, 8), randn(1, 12, 2, 8)
    assert_same_with_gradients(
        lambda q: (tw.attention(q, k, k, return_lse=True)[result],),
        lambda q: (plain_attention(q, k, k)[result],),
        [q],
    )


def dropout_mask(batch, queries, heads, keys, **options):
    """With equal scores and the identity for v, the output is the mask."""
    v = torch.eye(keys)[None, :, None].expand(batch, keys, 1, keys)
    output = tw.attention(torch.zeros(batch, queries, heads, keys), v, v, **options)
    return output.transpose(1, 2) > 0


def test_dropout_is_the_same_mask_in_both_passes():
    options = {"dropout_p": 0.3, "seed": 2**63 + 5}
    kept = dropout_mask(2, 70, 4, 90, **options) / torch.tensor(0.7, dtype=torch.float64)
    assert_same_with_gradients(
        lambda *qkv: tw.attention(*qkv, causal=True, return_lse=True, **options),
        lambda *qkv: plain_attention(*qkv, causal=True, kept=kept),
        [randn(2, 70, 4, 16), randn(2, 90, 2, 16), randn(2, 90, 2, 8)],
    )


def test_dropout_depends_on_the_seed_and_the_coordinates_alone():
    whole = dropout_mask(2, 150, 3, 200, dropout_p=0.5, seed=1)
    assert abs(whole.float().mean() - 0.5) < 0.005
    for axis in range(4):
        assert abs((whole == whole.roll(1, axis)).float().mean() - 0.5) < 0.01
    with tw.options(threads=1, device="cpu", cpu_isa="baseline"):
        assert torch.equal(dropout_mask(1, 2, 2, 33, dropout_p=0.5, seed=1), whole[:1, :2, :2, :33])
    other = dropout_mask(2, 150, 3, 200, dropout_p=0.5, seed=2)
    assert abs((whole == other).float().mean() - 0.5) < 0.005


def test_dropout_follows_the_librarys_generator():
    q = randn(1, 2, 30, 8)
    for x, seed in ((q, torch.manual_seed), (q.numpy(), numpy.random.seed)):
        seed(3)
        first, second = (tw.scaled_dot_product_attention(x, x, x, dropout_p=0.5) for _ in range(2))
        seed(3)
        assert (tw.scaled_dot_product_attention(x, x, x, dropout_p=0.5) == first).all()
        assert (first != second).any()


def test_the_backward_pass_keeps_its_forward_passs_trace_on_another_thread():
    q = randn(1, 9, 2, 8).requires_grad_()
    with tw.trace() as calls:
        loss = tw.attention(q, q, q).sum()
    thread = threading.Thread(target=loss.backward)
    thread.start()
    thread.join()
    assert [call["direction"] for call in calls] == ["forward", "backward"]
    assert calls[0]["device"] == calls[1]["device"]


@pytest.mark.parametrize("heads", [1, 3])
def test_gradients_have_the_same_bits_on_any_number_of_threads(heads):
    leaves = [randn(1, 700, heads, 32, seed=seed).requires_grad_() for seed in range(3)]
    found = []
    for threads in (1, 2, 5):
        with tw.options(threads=threads, device="cpu", deterministic=True):
            output = tw.attention(*leaves, window=(300, 20), sink_tokens=3)
            found.append(torch.stack(torch.autograd.grad(output, leaves, leaves[0].detach())))
    assert all(torch.equal(found[0], other) for other in found[1:])


@pytest.mark.parametrize("dtype", DTYPES)
def test_merged_parts_are_the_whole_and_count_the_sink_once(dtype):
    def in_parts(q, k, v, sinks):
        cuts = [(slice(0, 20), sinks), (slice(20, 20), None), (slice(20, 50), None)]
        parts = [
            tw.attention(q, k[:, keys], v[:, keys], sink_logits=logits, return_lse=True)
            for keys, logits in cuts
        ]
        return tw.merge_attention(*zip(*parts, strict=True))

    leaves = [randn(2, n, 2, 16, dtype=dtype, seed=n + i) for i, n in enumerate((30, 50, 50))]
    assert_same_with_gradients(
        in_parts, lambda q, k, v, s: plain_attention(q, k, v, sink_logits=s), [*leaves, randn(2)]
    )


def test_a_merge_has_the_same_bits_whatever_ran_before():
    outs, lses = randn(3, 40, 2, 64), randn(3, 2, 40)
    first = tw.merge_attention(outs, lses)
    tw.merge_attention(randn(5, 2, 7, 3, 33), randn(5, 2, 3, 7))
    again = tw.merge_attention(list(outs.numpy()), list(lses.numpy()))
    assert all((a.numpy() == b).all() for a, b in zip(first, again, strict=True))
    weights = lses.double().softmax(0).transpose(1, 2)[..., None]
    assert_all_close(first, [(weights * outs).sum(0), lses.double().logsumexp(0)], torch.float32)


@pytest.mark.parametrize(
    ("outs", "lses", "error", "message"),
    [
        ([], [], ValueError, "outs: is empty"),
        ([randn(4, 2, 8), randn(5, 2, 8)], [randn(2, 4)] * 2, ValueError, "outs: part 1"),
        ([randn(4, 2, 8)], [randn(4, 2)], ValueError, "lses"),
        ([randn(4, 2, 8)], [randn(2, 4).half()], TypeError, "lses"),
        (randn(4, 8), randn(4), ValueError, "outs"),
    ],
)
def test_bad_parts_are_named(outs, lses, error, message):
    with pytest.raises(error, match=message):
        tw.merge_attention(outs, lses)


def test_the_backward_pass_alone_repeats_dropout_and_checks_its_arguments():
    q, k, v = (randn(2, 9, 2, 8, seed=seed).requires_grad_() for seed in range(3))
    options, arriving = {"causal": True, "dropout_p": 0.3}, randn(2, 9, 2, 8, seed=4)
    output, lse = tw.attention(q, k, v, return_lse=True, seed=5, **options)
    expected = torch.autograd.grad(output, (q, k, v), arriving)
    with torch.no_grad():
        found = tw.attention_backward(arriving, output, lse, q, k, v, seed=5, **options)
        assert all(map(torch.equal, found, expected))
        with pytest.raises(ValueError, match="seed"):
            tw.attention_backward(arriving, output, lse, q, k, v, **options)
        with pytest.raises(TypeError, match="output_gradient"):
            tw.attention_backward(arriving.double(), output, lse, q, k, v)
        with pytest.raises(ValueError, match="lse"):
            tw.attention_backward(arriving, output, lse[..., :5], q, k, v)
