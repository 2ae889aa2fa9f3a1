"""Converted models, with data parallelism too, and the example."""

import copy
import os
import socket
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

import tilewave.distributed as twd
from ranks import ON_LOOPBACK, RANK_COUNTS, assert_same_on_all_ranks, on_ranks
from support import ROOT, assert_close, output_of, randn


def make_model():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv3d(2, 8, 3, padding=1, bias=False),
        nn.GroupNorm(2, 8),
        nn.PReLU(8),
        nn.Conv3d(8, 8, 3, stride=2, padding=1, groups=2, bias=False),
        nn.InstanceNorm3d(8, affine=True, track_running_stats=True),
        nn.SiLU(inplace=True),
        nn.ConvTranspose3d(8, 4, 3, stride=2, padding=1, output_padding=1, bias=False),
        nn.BatchNorm3d(4, momentum=None),
        nn.Tanh(),
        nn.InstanceNorm3d(4),
        weight_norm(nn.Conv3d(4, 3, (5, 1, 3), padding="same", dilation=(2, 1, 1))),
    )
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def assert_same_gradients(model, reference):
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad, slack=2)
        assert_same_on_all_ranks(ours.grad)


def check_a_model(dim):
    reference, x = make_model().double(), randn(2, 2, 10, 8, 6)
    model = copy.deepcopy(twd.convert(make_model(), dim=dim))
    assert list(model.state_dict()) == list(reference.state_dict())
    for training in (True, False):
        whole, own = x.double().requires_grad_(), twd.shard(x, dim).requires_grad_()
        expected, output = reference.train(training)(whole), model.train(training)(own)
        assert_close(twd.gather(output, dim), expected)
        for each in (expected, output):
            each.square().sum().backward()
        assert_close(twd.gather(own.grad, dim), whole.grad, slack=2)
        assert_same_gradients(model, reference)
        for ours, theirs in zip(model.buffers(), reference.buffers(), strict=True):
            torch.testing.assert_close(ours, theirs.to(ours.dtype))


@pytest.mark.parametrize("ranks", RANK_COUNTS)
def test_a_converted_model_matches_one_process(ranks):
    on_ranks(ranks, check_a_model, (2, 4) if ranks == 4 else 2)


def check_a_large_mean():
    x = (randn(1, 4, 9, 16) + 3000).to(memory_format=torch.channels_last)
    output = twd.convert(nn.GroupNorm(2, 4), dim=2)(twd.shard(x, 2))
    assert output.is_contiguous(memory_format=torch.channels_last)
    return float((twd.gather(output, 2) - nn.functional.group_norm(x.double(), 2)).abs().max())


def test_a_large_mean_does_not_cancel_the_variance():
    assert max(on_ranks(3, check_a_large_mean)) < 1e-3  # The input's last place is 2.4e-4.


def check_data_parallelism(across_all):
    """Ranks 0 and 2 split one sample, and ranks 1 and 3 the other."""
    rank, reference, x = dist.get_rank(), make_model().double(), randn(2, 2, 10, 8, 6)
    sample = [dist.new_group(members) for members in ([0, 2], [1, 3])][rank % 2]
    place = [dist.new_group(members) for members in ([0, 1], [2, 3])][rank // 2]
    model = twd.convert(make_model(), dim=2, group=sample)
    wrapped = nn.parallel.DistributedDataParallel(
        model, process_group=None if across_all else place
    )
    for _ in range(2):
        wrapped(twd.shard(x[rank % 2, None], 2, group=sample)).square().sum().backward()
        (sum(reference(each[None].double()).square().sum() for each in x) / 2).backward()
    assert_same_gradients(model, reference)


@pytest.mark.parametrize("across_all", [False, True])
def test_it_composes_with_data_parallelism(across_all):
    on_ranks(4, check_data_parallelism, across_all)


def check_compilation():
    model, x = twd.convert(make_model().eval(), dim=2), twd.shard(randn(1, 2, 10, 8, 6), 2)
    assert torch.equal(torch.compile(model, backend="eager")(x), model(x))


@pytest.mark.full
def test_a_compiled_model_leaves_the_exchanges_out_of_its_graphs():
    on_ranks(2, check_compilation)


class OwnForward(nn.Conv2d):
    def forward(self, x):
        return super().forward(x.flip(2))


def check_refusals():
    for layer, kind, words in [
        (OwnForward(1, 1, 3), TypeError, "1: OwnForward has a forward pass of its own"),
        (nn.Conv2d(1, 1, 3, padding_mode="reflect"), ValueError, "1: padding_mode is 'reflect'"),
        (twd.convert(nn.Conv2d(1, 1, 3), dim=2), ValueError, "1: is already converted"),
    ]:
        model = nn.Sequential(nn.Conv2d(1, 1, 3), layer)
        with pytest.raises(kind, match=words):
            twd.convert(model, dim=2)
        assert "forward" not in vars(model[0])


def test_a_layer_that_cannot_be_converted_is_named_and_nothing_changes():
    on_ranks(1, check_refusals)


def losses_of_the_example(ranks):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    example = [ROOT / "examples/sharded_unet.py", "--side=20", "--steps=16"]
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    printed = output_of(*torchrun, *flags, *example, env=os.environ | ON_LOOPBACK)
    return [float(line.split()[-1]) for line in printed.splitlines()]


@pytest.mark.full
def test_the_example_learns_and_has_the_same_losses_on_one_and_two_ranks():
    alone, split = losses_of_the_example(1), losses_of_the_example(2)
    assert alone[-1] < alone[0] / 2
    assert split == pytest.approx(alone, rel=6e-3)
