"""Sharded convolution, against PyTorch's in float64 on the whole tensors."""

import itertools
import math
import random
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.nn import functional

import tilewave as tw
import tilewave.distributed as twd
from ranks import RANK_COUNTS, assert_same_on_all_ranks, on_ranks, own_slice, random_lengths
from support import DTYPES, assert_close, randn
from tilewave import _conv_problem
from tilewave.distributed._ranks import Transfer


def random_layer(draw, axes, transposed):
    groups, taps = draw.choice([1, 1, 2, 3]), [draw.randint(1, 5) for _ in range(axes)]
    options = {
        "stride": [draw.choice([1, 1, 2, 3]) for _ in taps],
        "dilation": [draw.choice([1, 1, 2, 3]) for _ in taps],
        "padding": [draw.randint(0, 4) for _ in taps],
        "groups": groups,
    }
    steps = list(zip(taps, options["stride"], options["dilation"], options["padding"], strict=True))
    least = [
        1 + -(-2 * p // s) if transposed else max(d * (k - 1) + 1 - 2 * p, 1)
        for k, s, d, p in steps
    ]
    if transposed:
        options["output_padding"] = [draw.randrange(max(s, d)) for _, s, d, _ in steps]
    inputs, outputs = groups * draw.randint(1, 4), groups * draw.randint(1, 4)
    long = draw.randrange(axes + 1)
    input = (
        draw.randint(1, 2),
        inputs,
        *(n + draw.randint(0, 60 if i == long else 5) for i, n in enumerate(least)),
    )
    weight = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    return input, (*weight, *taps), outputs, options


def random_grid(draw, axes, ranks):
    dim = draw.sample(range(2, 2 + axes), draw.randint(1, axes))
    grids = itertools.product(range(1, ranks + 1), repeat=len(dim))
    return dim, draw.choice([grid for grid in grids if math.prod(grid) == ranks])


def cut(tensor, dim, grid, lengths):
    place = list(itertools.product(*map(range, grid)))[dist.get_rank()]
    for axis, each, index in zip(dim, lengths, place, strict=True):
        tensor = own_slice(tensor, axis, each, index)
    return tensor


def check_a_random_layer(seed):
    draw = random.Random(seed)
    axes, transposed, dtype = draw.choice([2, 3]), draw.random() < 0.4, draw.choice(DTYPES)
    name = f"conv{'_transpose' if transposed else ''}{axes}d"
    input_shape, weight_shape, outputs, options = random_layer(draw, axes, transposed)
    dim, grid = random_grid(draw, axes, dist.get_world_size())
    lengths = [random_lengths(draw, input_shape[a], n) for a, n in zip(dim, grid, strict=True)]
    x, weight, bias = (
        randn(*shape, dtype=dtype, seed=seed) for shape in (input_shape, weight_shape, [outputs])
    )
    if draw.random() < 0.5:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    whole = [each.double().requires_grad_() for each in (x, weight, bias)]
    expected = getattr(functional, name)(*whole, **options)
    arriving = randn(*expected.shape, dtype=dtype, seed=seed + 1)
    gradients = torch.autograd.grad(expected, whole, arriving.double())

    wanted = draw.choice([(0, 1, 2)] * 4 + [(0,), (1,), (2,)])
    own = [cut(x, dim, grid, lengths), weight, bias]
    own = [each.requires_grad_(i in wanted) for i, each in enumerate(own)]
    output = getattr(twd, name)(*own, **options, dim=dim, grid=grid)
    assert_close(twd.gather(output, dim, grid=grid), expected)
    places = torch.zeros((*grid, len(dim)), dtype=torch.int64)
    places.view(-1, len(dim))[dist.get_rank()] = torch.tensor([output.shape[axis] for axis in dim])
    dist.all_reduce(places)
    owned = [places[..., i].movedim(i, 0).reshape(n, -1)[:, 0].tolist() for i, n in enumerate(grid)]
    output.backward(cut(arriving, dim, grid, owned))
    for i in wanted:
        found = own[i].grad if i else twd.gather(own[0].grad, dim, grid=grid)
        assert_close(found, gradients[i], slack=2)
        assert_same_on_all_ranks(found)


def check_random_layers(count):
    # Memory that nothing wrote is then NaN.
    torch.use_deterministic_algorithms(True)
    for seed in range(count):
        try:
            check_a_random_layer(1000 * dist.get_world_size() + seed)
        except AssertionError as error:
            raise AssertionError(f"layer {seed}") from error


@pytest.mark.parametrize("ranks", RANK_COUNTS)
def test_any_layer_on_any_shards_matches_one_process(ranks):
    on_ranks(ranks, check_random_layers, 240 // max(ranks, 2))


def output_lengths(lengths, name, taps, options):
    x = own_slice(torch.ones(1, 1, sum(lengths), 20), 2, lengths)
    return getattr(twd, name)(x, torch.ones(1, 1, taps, 1), **options, dim=2).shape[2]


def lengths_of_layers(layers):
    return [output_lengths(*layer) for layer in layers]


def test_a_rank_owns_the_outputs_whose_centre_it_holds():
    layers = {
        ((5, 1, 4), "conv2d", 3, (("padding", 1),)): (5, 1, 4),
        ((5, 1, 4), "conv2d", 3, ()): (4, 1, 3),
        ((5, 1, 4), "conv2d", 3, (("padding", 1), ("stride", 2))): (3, 0, 2),
        ((4, 2, 4), "conv2d", 2, (("stride", 2),)): (2, 1, 2),
        ((5, 1, 4), "conv2d", 4, (("padding", "same"),)): (5, 1, 4),
        ((0, 10, 0), "conv2d", 1, (("padding", 2),)): (0, 14, 0),
        ((2, 1, 2), "conv_transpose2d", 2, (("stride", 2),)): (4, 2, 4),
        ((2, 1, 2), "conv_transpose2d", 4, (("stride", 2), ("padding", 1))): (4, 2, 4),
    }
    given = [(*layer, dict(options)) for *layer, options in layers]
    assert list(zip(*on_ranks(3, lengths_of_layers, given), strict=True)) == list(layers.values())


def watch_a_layer():
    x = randn(1, 4, 12, 9, 9).to(memory_format=torch.channels_last_3d).requires_grad_()
    weight, events = randn(4, 4, 3, 3, 3).requires_grad_(), []
    convolve, wait = _conv_problem.forward_into, Transfer.wait

    def note_piece(arrays, *rest):
        is_view = arrays[0].untyped_storage().data_ptr() == x.untyped_storage().data_ptr()
        events.append(("shard" if is_view else "copy", arrays[0].shape[2]))
        convolve(arrays, *rest)

    with (
        mock.patch.object(_conv_problem, "forward_into", note_piece),
        mock.patch.object(Transfer, "wait", lambda self: (events.append("wait"), wait(self))),
        tw.trace() as calls,
    ):
        output = twd.conv3d(x, weight, padding=1, dim=2)
        seen = list(events)
        output.relu_().sum().backward()
    assert output.is_contiguous(memory_format=torch.channels_last_3d)
    assert x.grad.is_contiguous(memory_format=torch.channels_last_3d)
    assert {call["direction"] for call in calls} == {"forward", "data_gradient", "weight_gradient"}
    return seen


def test_the_interior_is_read_in_place_before_the_halos_are_waited_for():
    assert on_ranks(2, watch_a_layer) == [[("shard", 12), "wait", ("copy", 3)]] * 2


def gradient_bits():
    x = randn(1, 8, 6, 10, seed=dist.get_rank())
    weight = randn(8, 8, 3, 3).requires_grad_()
    twd.conv2d(x, weight, padding=1, dim=2).square().sum().backward()
    return weight.grad.numpy().tobytes()


def test_the_weights_gradient_has_the_same_bits_on_every_rank_and_run():
    assert len({bits for _ in range(2) for bits in on_ranks(4, gradient_bits)}) == 1


def check_shard_and_gather():
    x = randn(2, 22, 7)
    for options in ({"dim": 1}, {"dim": (1, -1)}, {"dim": (2, 1), "grid": (1, 4)}):
        assert torch.equal(twd.gather(twd.shard(x, **options), **options), x)
    dealt = twd.shard(torch.arange(18), 0, interleaved=True)
    assert torch.equal(twd.gather(dealt, 0, interleaved=True), torch.arange(18))
    return twd.shard(x, 1, multiple=4).shape[1], twd.shard(x, (1, 2)).shape[1:], dealt.tolist()


def test_shard_deals_evenly_and_gather_undoes_it():
    assert on_ranks(4, check_shard_and_gather) == [
        (8, (11, 4), [0, 1, 2, 16, 17]),
        (4, (11, 3), [3, 4, 5, 14, 15]),
        (4, (11, 4), [6, 7, 12, 13]),
        (6, (11, 3), [8, 9, 10, 11]),
    ]
