import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import tilewave as tw
from plain_attention import assert_same_with_gradients
from support import DTYPES, assert_as_pytorch, randn, tensors

pytestmark = pytest.mark.operation

SIZES = st.integers(0, 70)


@given(st.data(), st.sampled_from(DTYPES), SIZES, SIZES, SIZES)
def test_matmul_broadcasts_as_pytorch(data, dtype, m, n, k):
    batch = data.draw(st.lists(st.integers(0, 3), max_size=3))

    def operand(*matrix):
        own = [data.draw(st.sampled_from([size, 1])) for size in batch]
        own = own[data.draw(st.integers(0, len(own))) :]
        return data.draw(tensors((k,), dtype) | tensors((*own, *matrix), dtype))

    result = assert_as_pytorch(tw.matmul, torch.matmul, operand(m, k), operand(k, n))
    assert result.is_contiguous()


@given(st.data(), st.sampled_from(DTYPES), st.lists(st.integers(0, 9), max_size=3), SIZES, SIZES)
def test_linear_as_pytorch(data, dtype, leading, n, k):
    x, weight = data.draw(tensors((*leading, k), dtype)), data.draw(tensors((n, k), dtype))
    bias = data.draw(st.none() | tensors((n,), dtype))
    assert_as_pytorch(tw.linear, functional.linear, x, weight, bias)


@pytest.mark.parametrize("bias_shape", [(), (1,), (1, 6)])
def test_linear_broadcasts_its_bias(bias_shape):
    assert_as_pytorch(tw.linear, functional.linear, randn(5, 7), randn(6, 7), randn(*bias_shape))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("matmul", [(7,), (7,)]),
        ("matmul", [(7,), (2, 7, 5)]),
        ("matmul", [(2, 3, 7), (7,)]),
        ("matmul", [(2, 3, 7), (7, 5)]),
        ("matmul", [(2, 1, 3, 7), (4, 7, 5)]),
        ("matmul", [(0, 3, 7), (7, 5)]),
        ("linear", [(7,), (5, 7), (5,)]),
        ("linear", [(2, 3, 7), (5, 7), (1, 5)]),
        ("linear", [(3, 7), (7,)]),
    ],
)
def test_gradients(name, shapes, dtype):
    ours, theirs = getattr(tw, name), getattr(torch if name == "matmul" else functional, name)
    leaves = [randn(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]
    with tw.trace() as calls:
        assert_same_with_gradients(lambda *x: [ours(*x)], lambda *x: [theirs(*x)], leaves)
    assert [call["direction"] for call in calls] == ["forward", "backward", "backward"]


def test_a_gradient_has_gradients():
    def penalty(linear):
        def of(x, weight):
            return torch.autograd.grad(
                linear(x, weight).sin().sum(), (x, weight), create_graph=True
            )

        return of

    leaves = [randn(2, 3, 7), randn(5, 7)]
    assert_same_with_gradients(penalty(tw.linear), penalty(functional.linear), leaves)


def test_linear_takes_a_vector_as_weight():
    assert_as_pytorch(tw.linear, functional.linear, randn(5, 7), randn(7))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tw.matmul(randn(2, 3), randn(4, 2)), ValueError, "other"),
        (lambda: tw.matmul(randn(2, 2, 3), randn(3, 3, 2)), ValueError, "broadcast"),
        (lambda: tw.matmul(randn(), randn(2)), ValueError, "input"),
        (lambda: tw.matmul(randn(2, 2), randn(2, 2).half()), TypeError, "other"),
        (lambda: tw.matmul(randn(2, 2).double(), randn(2, 2).double()), TypeError, "float64"),
        (lambda: tw.matmul([[1.0]], [[1.0]]), TypeError, "input"),
        (lambda: tw.matmul(randn(2, 2), None), TypeError, "other"),
        (lambda: tw.matmul(randn(2, 2), randn(2, 2).numpy()), TypeError, "other"),
        (lambda: tw.matmul(randn(2, 2).to_sparse(), randn(2, 2)), TypeError, "sparse"),
        (lambda: tw.matmul(randn(2, 2).to("meta"), randn(2, 2)), ValueError, "meta"),
        (lambda: tw.linear(randn(2, 3), randn(4, 3), randn(5)), ValueError, "bias"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
