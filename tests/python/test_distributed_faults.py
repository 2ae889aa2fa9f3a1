"""Ranks that disagree, and ranks that are lost."""

import os
import signal
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import tilewave as tw
import tilewave.distributed as twd
from ranks import on_ranks
from support import randn

X, WEIGHT, Q = randn(1, 4, 6, 8), randn(4, 4, 3, 3), randn(1, 6, 4, 8)


def conv(input=X, weight=WEIGHT, dim=2, **options):
    return twd.conv2d(input, weight, dim=dim, **options)


def attend(q=Q, k=Q, v=Q, **options):
    return twd.attention(q, k, v, **options)


def normalize(input=X):
    return twd.convert(torch.nn.GroupNorm(2, 4), dim=2)(input)


# What all ranks call, what the last one changes, and what all must say.
DISAGREEMENTS = [
    (
        conv,
        {"input": X[..., :7]},
        r"input: .* rank 0 has float32 \[1, 4, \*, 8\].* rank 2 has .*7\]",
    ),
    (conv, {"input": X.half(), "weight": WEIGHT.half()}, "input: the ranks disagree"),
    (conv, {"weight": WEIGHT[:2]}, "weight: the ranks disagree"),
    (conv, {"weight": WEIGHT.clone().requires_grad_()}, "weight: .* with a gradient"),
    (conv, {"stride": 2}, r"stride: .* \(1, 1\), but rank 2 has \(2, 2\)"),
    (conv, {"dim": 3}, "dim: the ranks disagree"),
    (conv, {"dim": 1}, "dim: 1 must name axes from 2 to 3"),
    (conv, {"grid": 2}, "grid: 2 needs a count for each axis"),
    (conv, {"input": X[0]}, "input: a shard needs its batch axis"),
    (conv, {"input": X.numpy()}, "input: is ndarray"),
    (conv, {"bias": torch.ones(5)}, "bias: shape is"),
    (conv, {"padding": "é" * 5000}, "padding: 'éé"),
    (attend, {"q": Q[:, :, :2], "k": Q[:, :, :2], "v": Q[:, :, :2]}, "q: the ranks disagree"),
    (attend, {"v": Q[:, :5]}, "v: has 5 tokens, but k has 6"),
    (attend, {"k": Q[:, :, :3], "v": Q[:, :, :3]}, "heads"),
    (attend, {"causal": True}, "causal: the ranks disagree"),
    (attend, {"interleaved": True}, "interleaved: the ranks disagree"),
    (attend, {"casual": True}, "casual: is not an option"),
    (attend, {"bias": torch.zeros(6, 18)}, "bias: the ranks disagree"),
    (attend, {"causal": True, "kv_lengths": torch.tensor([3])}, "use align='top_left'"),
    (normalize, {"input": X[:, :2]}, "needs a batch, 4 channels"),
]


def check_disagreements():
    is_last = dist.get_rank() == dist.get_world_size() - 1
    for function, change, words in DISAGREEMENTS:
        with pytest.raises((ValueError, TypeError), match=words):
            function(**change if is_last else {})
    for call, words in [
        (attend if is_last else conv, "function: the ranks disagree"),
        (lambda: conv(weight=WEIGHT[:, :3]), "weight: shape .* does not fit"),
        (lambda: conv(weight=randn(4, 4, 19, 1)), "padded input has only 18"),
        (
            lambda: conv(X[..., : 8 - is_last], dim=(2, 3), grid=(3, 1)),
            "ranks 0 and 2 hold the same slice",
        ),
        (lambda: attend(bias=torch.zeros(6, 6)), "all 18 keys"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    return conv().shape[2]


def test_every_rank_says_what_is_wrong_and_the_group_still_works():
    assert on_ranks(3, check_disagreements) == [5, 6, 5]


def error_after_a_loss(function, how, moment):
    dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=3))
    dist.barrier()
    given = (
        {"weight": WEIGHT.clone().requires_grad_()}
        if function is conv
        else {"k": Q.clone().requires_grad_()}
    )

    def lose_the_last_rank(now):
        if now == moment and dist.get_rank() == 2:
            os.kill(os.getpid(), how)

    try:
        lose_the_last_rank("before")
        output = function(**given, group=group)
        dist.barrier()
        lose_the_last_rank("between")
        output.sum().backward()
    except RuntimeError as error:
        return str(error)
    return "no error"


@pytest.mark.parametrize("moment", ["before", "between"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "freezes"])
@pytest.mark.parametrize("function", [conv, attend])
def test_a_lost_rank_gives_the_others_an_error(function, how, moment):
    for error in on_ranks(3, error_after_a_loss, function, how, moment, lost=[2]):
        assert "another rank has died, or did not answer in time" in error


def test_without_a_process_group_the_error_says_how_to_start_one():
    with pytest.raises(RuntimeError, match="torchrun"):
        tw.distributed.conv2d(X, WEIGHT, dim=2)
