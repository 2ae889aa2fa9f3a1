"""Transposed convolution, the fused epilogue and autograd, against PyTorch in float64."""

from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.nn import functional

import tilewave as tw
from support import DTYPES, assert_as_pytorch, assert_close, randn, tensors

pytestmark = pytest.mark.operation


def assert_gradients_as_pytorch(ours, theirs, arrays, **options):
    """Returns our gradients of the arrays that are not None."""

    def run(function, leaves):
        output = function(*leaves, **options)
        arriving = randn(*output.shape, dtype=arrays[0].dtype, seed=7).to(output.dtype)
        return output, *torch.autograd.grad(output, [x for x in leaves if x is not None], arriving)

    results = run(ours, [x if x is None else x.detach().requires_grad_() for x in arrays])
    expected = run(
        theirs, [x if x is None else x.detach().double().requires_grad_() for x in arrays]
    )
    for result, right in zip(results, expected, strict=True):
        assert_close(result, right, slack=2)
    return results[1:]


@given(st.data(), st.sampled_from(DTYPES), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_gradients_as_pytorch(data, dtype, axes, groups, transposed):
    def per_axis(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * axes))

    taps, dilation, stride, extra = (
        per_axis(1, 3),
        per_axis(1, 2),
        per_axis(1, 3),
        per_axis(1, 12 // axes),
    )
    options = {"stride": stride, "dilation": dilation, "padding": per_axis(0, 2), "groups": groups}
    channels, filters = data.draw(st.integers(1, 10)), data.draw(st.integers(1, 10))
    sizes = [(t - 1) * d + e for t, d, e in zip(taps, dilation, extra, strict=True)]
    weight = (groups * filters, channels, *taps)
    if transposed:
        sizes = [e + p * 2 for e, p in zip(extra, options["padding"], strict=True)]
        weight = (groups * channels, filters, *taps)
        options["output_padding"] = [data.draw(st.integers(0, s - 1)) for s in stride]
    batch = data.draw(st.sampled_from([(1,), (2,), ()]))
    arrays = [
        data.draw(tensors((*batch, groups * channels, *sizes), dtype)),
        data.draw(tensors(weight, dtype)),
        data.draw(st.none() | tensors((groups * filters,), dtype)),
    ]
    name = f"conv{'_transpose' if transposed else ''}{axes}d"
    assert_gradients_as_pytorch(getattr(tw, name), getattr(functional, name), arrays, **options)


@pytest.mark.parametrize(
    ("family", "channels", "weight", "options"),
    [
        ("implicit_gemm", 8, (6, 4, 3, 2), {"groups": 2, "stride": 2}),
        ("gemm", 8, (6, 8, 1, 1), {"stride": 2}),
        ("direct", 8, (8, 1, 5, 5), {"groups": 8, "padding": 2}),
        ("winograd", 8, (6, 8, 3, 3), {"padding": 1}),
        ("fft", 2, (3, 2, 7, 7), {"padding": 3}),
    ],
)
def test_each_family_runs_every_direction(family, channels, weight, options):
    arrays = randn(2, channels, 9, 10), randn(*weight), randn(weight[0])
    with tw.options(solver=family), tw.trace() as calls:
        assert_gradients_as_pytorch(tw.conv2d, functional.conv2d, arrays, **options)
    directions = ["forward", "data_gradient", "weight_gradient"]
    assert [(c["direction"], c["family"]) for c in calls] == [(d, family) for d in directions]


@pytest.mark.parametrize("activation", [None, "relu", "silu", "gelu"])
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_the_fused_epilogue(name, activation):
    def ours(x, weight, bias, residual):
        return getattr(tw, name)(x, weight, bias, 1, 1, residual=residual, activation=activation)

    def theirs(x, weight, bias, residual):
        output = getattr(functional, name)(x, weight, bias, 1, 1) + residual
        return getattr(functional, activation)(output) if activation else output

    for residual in (randn(2, 6, 7, 9), randn(2, 6, 1, 1)):
        arrays = randn(2, 6, 7, 9), randn(6, 6, 3, 3) / 4, randn(6), residual
        with tw.trace() as calls:
            assert_as_pytorch(ours, theirs, *arrays)
        assert len(calls) == 1
        assert_gradients_as_pytorch(ours, theirs, arrays)


def test_gradients_keep_their_tensors_layouts():
    x, weight = randn(2, 8, 6, 6), randn(4, 8, 3, 3)
    for layout in (torch.contiguous_format, torch.channels_last):
        arrays = [t.contiguous(memory_format=layout) for t in (x, weight)]
        gradients = assert_gradients_as_pytorch(tw.conv2d, functional.conv2d, arrays)
        assert [g.stride() for g in gradients] == [t.stride() for t in arrays]


@pytest.mark.parametrize(
    ("wanted", "directions"),
    [(0, ["data_gradient"]), (1, ["weight_gradient"]), (2, ["weight_gradient"])],
)
def test_only_the_gradients_that_are_wanted_are_computed(wanted, directions):
    arrays = [randn(2, 4, 6, 6), randn(3, 4, 3, 3), randn(3)]
    doubles = [t.double() for t in arrays]
    for each in (arrays, doubles):
        each[wanted].requires_grad_()
    output = tw.conv2d(*arrays)
    with tw.trace() as calls:
        output.sum().backward()
    functional.conv2d(*doubles).sum().backward()
    assert_close(arrays[wanted].grad, doubles[wanted].grad)
    assert [call["direction"] for call in calls] == directions
    assert (calls[0]["flops"] == 0) == (wanted == 2)


def test_an_empty_batch_gives_zero_gradients():
    arrays = randn(0, 4, 6, 6), randn(3, 4, 3, 3), randn(3)
    gradients = assert_gradients_as_pytorch(tw.conv2d, functional.conv2d, arrays)
    assert not any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_a_backward_pass_can_be_differentiated(name):
    def penalty(function):
        def run(*leaves):
            loss = function(*leaves, stride=2).square().sum()
            gradients = torch.autograd.grad(loss, leaves, create_graph=True)
            return torch.cat([gradient.flatten() for gradient in gradients])

        return run

    arrays = randn(2, 4, 7, 7), randn(4, 4, 3, 3), randn(4)
    assert_gradients_as_pytorch(
        penalty(getattr(tw, name)), penalty(getattr(functional, name)), arrays
    )


def test_a_backward_pass_on_another_thread_keeps_its_settings_and_trace():
    x, weight = randn(1, 8, 9, 9).requires_grad_(), randn(8, 8, 3, 3).requires_grad_()
    with tw.options(solver="fft"), tw.trace() as calls:
        loss = tw.conv2d(x, weight).sum()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(loss.backward).result()
    assert [call["family"] for call in calls] == ["fft"] * 3


def test_transposed_convolution_takes_numpy_arrays_and_padding_for_each_side():
    x, weight = randn(1, 3, 5), randn(3, 2, 4)
    result = tw.conv_transpose1d(x.numpy(), weight.numpy(), stride=2, padding=[(2, 1)])
    assert isinstance(result, numpy.ndarray)
    expected = functional.conv_transpose1d(x.double(), weight.double(), stride=2)[..., 2:-1]
    assert_close(torch.from_numpy(result), expected)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"output_padding": 1}, ValueError, "output_padding"),
        ({"output_padding": -1, "stride": 2}, ValueError, "output_padding"),
        ({"padding": "same"}, TypeError, "padding"),
        ({"padding": 9}, ValueError, "padding"),
        ({"activation": "tanh"}, ValueError, "activation"),
        ({"residual": torch.ones(3)}, ValueError, "residual"),
        ({"residual": torch.ones(1).half()}, TypeError, "residual"),
        ({"bias": torch.ones(4)}, ValueError, "bias"),
    ],
)
@pytest.mark.parametrize("training", [False, True])
def test_bad_arguments_are_named(options, error, message, training):
    with pytest.raises(error, match=message):
        tw.conv_transpose2d(
            randn(1, 4, 8, 8), randn(4, 2, 3, 3).requires_grad_(training), **options
        )


def test_forward_mode_is_refused_by_the_name_of_the_dual_tensor():
    x, weight = torch.ones(1, 2, 4, 4), torch.ones(2, 2, 3, 3, requires_grad=True)
    output = tw.conv2d(x, weight)
    with forward_ad.dual_level():
        for factor in (weight, weight.detach()):
            with pytest.raises(NotImplementedError, match=r"input: .* forward mode"):
                tw.conv2d(forward_ad.make_dual(x, x), factor)
        arriving = forward_ad.make_dual(torch.ones_like(output), torch.ones_like(output))
        with pytest.raises(NotImplementedError, match=r"gradient: .* forward mode"):
            torch.autograd.grad(output, weight, arriving)
