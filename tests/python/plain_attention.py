"""Attention as PyTorch's elementary operations in float64, with autograd for its gradients."""

import torch
from hypothesis import strategies as st

from support import BOUNDS, randn


def plain_attention(q, k, v, *, kv_lengths=None, bias=None, kept=None, **options):
    """Returns the output and the LSE. `kept` multiplies the weights, as dropout does."""
    (batch, queries, heads, width), keys = q.shape, k.shape[1]
    k, v = (x.double().repeat_interleave(heads // k.shape[2], dim=2) for x in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q.double(), k) * options.get("scale", width**-0.5)
    if cap := options.get("softcap"):
        scores = cap * torch.tanh(scores / cap)

    lengths = torch.full((batch,), keys) if kv_lengths is None else kv_lengths
    lengths, key = lengths.view(batch, 1, 1, 1), torch.arange(keys)
    diagonal = 0 if options.get("align") == "top_left" else lengths - queries
    ahead = key - torch.arange(queries)[:, None] - diagonal
    left, right = options.get("window", (None, None))
    visible = (key < lengths).expand(scores.shape)
    if options.get("causal"):
        visible = visible & (ahead <= 0)
    if right is not None:
        visible = visible & (ahead <= right)
    if left is not None:
        visible = visible & ((ahead >= -left) | (key < options.get("sink_tokens", 0)))
    if "alibi_slopes" in options:
        scores = scores - options["alibi_slopes"].double()[..., None, None] * ahead.abs()
    if bias is not None:
        scores = scores + bias.double()

    sink = options.get("sink_logits", torch.full((heads,), -torch.inf)).double()
    sink = sink.view(1, heads, 1, 1).expand(batch, heads, queries, 1)
    scores = torch.cat([scores.masked_fill(~visible, -torch.inf), sink], -1)
    empty = (scores == -torch.inf).all(-1, keepdim=True)
    scores = scores.masked_fill(empty, 0)
    weights = scores.softmax(-1).masked_fill(empty, 0)[..., :-1]
    output = torch.einsum("bhqk,bkhd->bqhd", weights if kept is None else weights * kept, v)
    return output, scores.logsumexp(-1).masked_fill(empty[..., 0], -torch.inf)


@st.composite
def attention_options(draw, heads):
    side = st.none() | st.integers(0, 40)
    choices = {
        "causal": st.just(True),
        "window": st.tuples(side, side),
        "align": st.just("top_left"),
        "sink_tokens": st.integers(1, 9),
        "sink_logits": st.just(randn(heads)),
        "softcap": st.sampled_from([0.8, 30.0]),
        "alibi_slopes": st.just(randn(heads).abs() / 16),
        "scale": st.just(0.1),
    }
    return {name: draw(values) for name, values in choices.items() if draw(st.booleans())}


def assert_all_close(results, expected, dtype, slack=1):
    """They count as one result, since one gradient alone may cancel to nothing."""
    assert [x.shape for x in results] == [x.shape for x in expected]
    ours, theirs = (torch.cat([x.double().flatten() for x in all]) for all in (results, expected))
    finite = theirs.isfinite()
    assert torch.equal(ours[~finite], theirs[~finite])
    error = (ours - theirs)[finite].norm() / max(theirs[finite].norm(), 4)
    assert error <= slack * BOUNDS[dtype]


def assert_same_with_gradients(ours, theirs, leaves):
    """Both take the leaves, and return a tuple. Every result gets a random gradient."""
    dtype, found = leaves[0].dtype, []
    for function, convert in ((ours, torch.Tensor.detach), (theirs, torch.Tensor.double)):
        inputs = [convert(leaf).detach().requires_grad_() for leaf in leaves]
        results = function(*inputs)
        arriving = [randn(*x.shape, dtype=dtype, seed=7).to(x.dtype) for x in results]
        found.append((results, torch.autograd.grad(results, inputs, arriving)))
    for result, expected in zip(found[0][0], found[1][0], strict=True):
        assert_all_close([result], [expected], dtype)
    assert_all_close(found[0][1], found[1][1], dtype, slack=2)
