import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import tilewave as tw
from support import DTYPES, assert_close, double, randn, tensors

pytestmark = pytest.mark.operation


def plain_swiglu(x, w1, b1, w2, b2, w3, b3):
    hidden = functional.silu(functional.linear(x, w1, b1)) * functional.linear(x, w2, b2)
    return functional.linear(hidden, w3, b3)


def shapes(batch, k, h, n):
    return (*batch, k), (h, k), (h,), (h, k), (h,), (n, h), (n,)


def arguments(dtype=torch.float32):
    return [
        randn(*shape, dtype=dtype, seed=i) / 4 for i, shape in enumerate(shapes([2, 3], 16, 24, 8))
    ]


def with_gradients(function, arrays, wanted=(True,) * 7):
    leaves = [
        a if a is None else a.detach().requires_grad_(w)
        for a, w in zip(arrays, wanted, strict=True)
    ]
    output = function(*leaves)
    needed = [leaf for leaf in leaves if leaf is not None and leaf.requires_grad]
    arriving = randn(*output.shape, dtype=torch.bfloat16).to(output.dtype)
    return output, *(torch.autograd.grad(output, needed, arriving) if needed else ())


@given(
    st.data(),
    st.sampled_from(DTYPES),
    st.lists(st.integers(0, 9), max_size=2),
    st.tuples(*[st.integers(8, 70)] * 3),
    st.tuples(*[st.booleans()] * 7),
)
def test_any_sizes_strides_biases_and_gradients(data, dtype, batch, sizes, wanted):
    arrays = [data.draw(tensors(shape, dtype)) for shape in shapes(batch, *sizes)]
    for weight in arrays[1::2]:
        weight /= weight.shape[1] ** 0.5
    for bias in data.draw(st.sets(st.sampled_from([2, 4, 6]))):
        arrays[bias] = None
    output, *gradients = with_gradients(tw.swiglu, arrays, wanted)
    expected, *expected_gradients = with_gradients(plain_swiglu, map(double, arrays), wanted)
    assert_close(output, expected)
    for result, exact in zip(gradients, expected_gradients, strict=True):
        assert_close(result, exact, slack=2)


def test_only_training_stores_the_pre_activations():
    layer = tw.SwiGLU(8, 12)
    with tw.trace() as calls:
        with torch.no_grad():
            layer(randn(3, 8))
        layer(randn(3, 8)).sum().backward()
    assert [(call["op"], call["direction"], "pre1" in call) for call in calls] == [
        ("swiglu", "forward", False),
        ("swiglu", "forward", True),
        ("swiglu", "backward", True),
    ]


@pytest.mark.parametrize("bias", [False, True])
def test_the_module_has_the_parameters_of_xformers_packed_or_not(bias):
    packed, apart = tw.SwiGLU(8, 12, 5, bias), tw.SwiGLU(8, 12, 5, bias, _pack_weights=False)
    state = {"w3." + name: x for name, x in packed.w3.state_dict().items()}
    for name, x in packed.w12.state_dict().items():
        state["w1." + name], state["w2." + name] = x.chunk(2)
    apart.load_state_dict(state)
    x = randn(4, 8)
    expected = apart.w3(functional.silu(apart.w1(x)) * apart.w2(x))
    for layer in (packed, apart):
        assert_close(output := layer(x), expected.double())
        output.sum().backward()
    assert_close(
        packed.w12.weight.grad, torch.cat([apart.w1.weight.grad, apart.w2.weight.grad]).double()
    )


def test_layers_that_were_swapped_are_called():
    layer, x = tw.SwiGLU(16, 32), randn(4, 16)
    expected = layer(x)
    torch.testing.assert_close(tw.fp8.convert(layer)(x), expected, rtol=0, atol=0.03)


def test_autocast_and_numpy():
    arrays = arguments()
    expected = plain_swiglu(*map(double, arrays))
    assert_close(torch.from_numpy(tw.swiglu(*map(np.asarray, arrays))), expected)
    with torch.autocast("cpu", torch.bfloat16):
        output, gradient, *_ = with_gradients(tw.swiglu, arrays)
    assert (output.dtype, gradient.dtype) == (torch.bfloat16, torch.float32)
    assert_close(output, expected, slack=2)


def test_it_compiles_to_one_graph():
    compiled = torch.compile(tw.swiglu, backend="aot_eager", fullgraph=True, dynamic=True)
    assert all(
        map(
            torch.equal,
            with_gradients(compiled, arguments()),
            with_gradients(tw.swiglu, arguments()),
        )
    )


@pytest.mark.parametrize(
    ("place", "value", "error", "message"),
    [
        (0, torch.ones(()), ValueError, "x: is a scalar"),
        (1, randn(24, 15), ValueError, "w1: shape"),
        (2, randn(23), ValueError, "b1: shape"),
        (3, randn(25, 16), ValueError, "w2: shape"),
        (3, None, TypeError, "w2"),
        (5, randn(24), ValueError, "w3: has 1 axes"),
        (6, randn(8).half(), TypeError, "b3"),
    ],
)
def test_bad_arguments_are_named(place, value, error, message):
    arrays = arguments()
    arrays[place] = value
    with pytest.raises(error, match=message):
        tw.swiglu(*arrays)
