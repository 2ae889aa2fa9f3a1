"""Ring attention, against float64 on the whole sequence."""

import random
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import tilewave as tw
import tilewave.distributed as twd
from plain_attention import plain_attention
from ranks import RANK_COUNTS, assert_same_on_all_ranks, on_ranks, own_slice, random_lengths
from support import DTYPES, assert_close, randn
from tilewave.distributed import _ring
from tilewave.distributed._ranks import Ranks, Transfer


def random_options(draw, batch, heads, queries, keys):
    sides = [draw.choice([None, 0, 1, 5, 23]) for _ in range(2)]
    columns = draw.choice([1, keys, keys, keys])
    choices = {
        "causal": (0.6, True),
        "window": (0.5, sides),
        "align": (0.3, "top_left"),
        "sink_tokens": (0.4, draw.choice([1, 4, 19])),
        "sink_logits": (0.4, randn(heads)),
        "softcap": (0.15, 3.0),
        "scale": (0.15, 0.3),
        "alibi_slopes": (0.2, randn(*draw.choice([(heads,), (batch, heads)])).abs() / 16),
        "bias": (0.2, randn(draw.choice([1, batch]), draw.choice([1, heads]), queries, columns)),
        "kv_lengths": (0.15, torch.tensor([draw.randint(0, keys) for _ in range(batch)])),
    }
    options = {name: value for name, (chance, value) in choices.items() if draw.random() < chance}
    if "bias" in options:
        options.pop("alibi_slopes", None)
    return options | ({"align": "top_left"} if "kv_lengths" in options else {})


def check_a_random_call(seed):
    draw, ranks = random.Random(seed), dist.get_world_size()
    dtype, interleaved = draw.choice(DTYPES), draw.random() < 0.5
    batch, kv_heads, queries = draw.randint(1, 2), draw.randint(1, 3), draw.randint(1, 90)
    heads, keys = kv_heads * draw.randint(1, 3), draw.choice([queries, draw.randint(1, 90)])
    shapes = (queries, heads, 16), (keys, kv_heads, 16), (keys, kv_heads, draw.choice([16, 24]))
    tensors = {
        name: randn(batch, *shape, dtype=dtype, seed=seed + i)
        for i, (name, shape) in enumerate(zip("qkv", shapes, strict=True))
    }
    options = random_options(draw, batch, heads, queries, keys)
    tensors |= {
        name: options.pop(name).to(dtype) for name in ("bias", "sink_logits") if name in options
    }

    whole = {name: each.double().requires_grad_() for name, each in tensors.items()}
    expected, expected_lse = plain_attention(**whole, **options)
    arriving = randn(*expected.shape, dtype=dtype, seed=seed + 3)
    of_lse = randn(*expected_lse.shape, seed=seed) * expected_lse.isfinite() * (seed % 2)
    torch.autograd.backward((expected, expected_lse), (arriving.double(), of_lse.double()))

    lengths = {n: random_lengths(draw, n, ranks) for n in sorted({queries, keys})}

    def cut(tensor, axis):
        if interleaved:
            return twd.shard(tensor, axis, interleaved=True)
        return own_slice(tensor, axis, lengths[tensor.shape[axis]])

    axes = {"q": 1, "k": 1, "v": 1, "bias": 2}
    own = {
        name: (cut(t, axes[name]) if name in axes else t).requires_grad_()
        for name, t in tensors.items()
    }
    # A long sequence would go round a head at a time.
    with mock.patch.dict(_ring._LEAST_ROWS, cpu=draw.choice([1, 1 << 20])):
        output, lse = twd.attention(**own, **options, interleaved=interleaved, return_lse=True)
    assert_close(twd.gather(output, 1, interleaved=interleaved), expected)
    torch.testing.assert_close(lse.double(), cut(expected_lse.detach(), 2), atol=1e-4, rtol=1e-5)
    torch.autograd.backward((output, lse), (cut(arriving, 1), cut(of_lse, 2)))
    for name, each in own.items():
        found = (
            twd.gather(each.grad, axes[name], interleaved=interleaved)
            if name in axes
            else each.grad
        )
        assert_close(found, whole[name].grad, slack=2)
        assert_same_on_all_ranks(found)


def check_random_calls(count):
    # Memory that nothing wrote is then NaN.
    torch.use_deterministic_algorithms(True)
    for seed in range(count):
        try:
            check_a_random_call(1000 * dist.get_world_size() + seed)
        except AssertionError as error:
            raise AssertionError(f"call {seed}") from error


@pytest.mark.parametrize("ranks", RANK_COUNTS)
def test_any_options_on_any_slices_match_one_process(ranks):
    on_ranks(ranks, check_random_calls, 200 // max(ranks, 2))


def work_and_traffic(options):
    """The scores in this rank's blocks, and the tokens whose keys it receives."""
    q, start, received = randn(1, 64, 1, 8), Ranks.start, []

    def note(self, outgoing, incoming):
        received.extend(tensor.shape[1] for _, tensor in incoming)
        return start(self, outgoing, incoming)

    with mock.patch.object(Ranks, "start", note), tw.trace() as calls:
        twd.attention(q, q, q, **options)
    scores = sum(call["q"][1] * call["k"][1] for call in calls if call["op"] == "attention")
    return scores, sum(received) // 2


def all_work_and_traffic():
    masks = [{"causal": True}, {"causal": True, "interleaved": True}]
    masks.append({"window": (7, 0), "sink_tokens": 2})
    return [work_and_traffic(options) for options in masks]


def test_hidden_blocks_are_neither_sent_nor_computed_and_interleaving_is_even():
    causal, interleaved, window = zip(*on_ranks(4, all_work_and_traffic), strict=True)
    assert causal == tuple(((rank + 1) * 64 * 64, rank * 64) for rank in range(4))
    assert [scores for scores, _ in interleaved] == [64 * 64 + 3 * 64 * 32] * 4
    assert [tokens for _, tokens in window] == [0, 9, 9, 9]


def order_of_events():
    q, events = randn(1, 8, 1, 8), []
    start, wait = Ranks.start, Transfer.wait
    with (
        mock.patch.object(
            Ranks, "start", lambda *given: (events.append({"op": "start"}), start(*given))[1]
        ),
        mock.patch.object(
            Transfer, "wait", lambda self: (events.append({"op": "wait"}), wait(self))[1]
        ),
        mock.patch.object(tw._state.state, "traces", (events,)),
    ):
        twd.attention(q, q, q)
    return [event["op"] for event in events if event["op"] != "merge_attention"]


def test_the_next_keys_travel_while_these_are_used():
    expected = ["start", "attention", "wait", "start", "attention", "wait", "attention"]
    assert on_ranks(3, order_of_events) == [expected] * 3


def result_bits(other_shapes_first):
    for length in other_shapes_first:
        twd.attention(*[randn(1, length, 2, 16)] * 3)
    qkv = [randn(1, 50, 4, 32, seed=i + dist.get_rank()).requires_grad_() for i in range(3)]
    output, lse = twd.attention(*qkv, causal=True, interleaved=True, return_lse=True)
    results = (output, lse, *torch.autograd.grad(output.square().sum(), qkv))
    return [each.detach().numpy().tobytes() for each in results]


def test_every_run_gives_the_same_bits():
    assert on_ranks(4, result_bits, ()) == on_ranks(4, result_bits, (3, 70))


def check_dropout():
    """With the identity for v, the output is the weights that were kept."""
    q, k = (twd.shard(randn(1, 96, 1, 8, seed=seed), 1) for seed in range(2))
    v = twd.shard(torch.eye(96).view(1, 96, 1, 96), 1).requires_grad_()
    output = twd.attention(q, k, v, dropout_p=0.25, seed=5)
    assert torch.equal(output, twd.attention(q, k, v, dropout_p=0.25, seed=5))
    kept, all_weights = (twd.gather(each, 1)[0, :, 0] for each in (output, twd.attention(q, k, v)))
    torch.testing.assert_close(kept, all_weights * (kept > 0) / 0.75)
    assert 0.72 < (kept > 0).float().mean() < 0.78
    assert not torch.equal(kept[:32, :32] > 0, kept[32:64, 64:] > 0)
    output.sum().backward()
    torch.testing.assert_close(twd.gather(v.grad, 1)[0, :, 0, 0], kept.sum(0))


def test_dropout_differs_between_blocks_and_the_backward_pass_finds_it_again():
    on_ranks(3, check_dropout)
