import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import tilewave as tw
from support import DTYPES, assert_close, randn, tensors
from tilewave.sparse import sparsify24_ste

pytestmark = pytest.mark.operation

ALGORITHMS = [
    "",
    "largest_abs_values_greedy",
    "causal1122",
    "largest_notranspose",
    "largest_abs_notranspose",
]
TILE = torch.tensor([[9.0, 8, 7, -20], [6, 5, 4, 3], [2.5, 2, 1, 0.5], [-1, -2, -3, -4]])


def mask_of(sparse):
    return tw.sparsify24_like(torch.ones(sparse.shape), sparse, out_dense=True).detach()


@pytest.mark.parametrize(
    ("algo", "rows"),
    list(
        zip(
            ALGORITHMS,
            [
                "1100 1100 0011 0011",
                "1001 1100 0110 0011",
                "1000 1000 0110 0110",
                "1100 1100 1100 1100",
                "1001 1100 1100 0011",
            ],
            strict=True,
        )
    ),
)
def test_each_algorithm_on_one_tile(algo, rows):
    kept = torch.tensor([list(map(int, row)) for row in rows.split()])
    assert torch.equal(tw.sparsify24(TILE, algo).to_dense(), TILE * kept)


@given(
    st.data(),
    st.sampled_from(DTYPES),
    st.sampled_from(ALGORITHMS),
    st.tuples(*[st.integers(1, 70)] * 3),
)
def test_products_on_either_side_and_transposed(data, dtype, algo, sizes):
    m, n, k = sizes
    weight, x, y, bias = (
        data.draw(tensors(shape, dtype)) for shape in ((n, k), (m, k), (m, n), (n,))
    )
    sparse = tw.sparsify24(weight, algo)
    assert torch.equal(sparse.to_dense(), weight * mask_of(sparse))
    assert torch.equal(sparse.t().to_dense(), sparse.to_dense().T)
    for matrix in (mask_of(sparse), mask_of(sparse.t()))[: 1 if "notranspose" in algo else 2]:
        assert functional.pad(matrix, (0, -matrix.shape[1] % 4)).reshape(-1, 4).sum(1).max() <= 2
    w = sparse.to_dense().double()
    assert_close(functional.linear(x, sparse, bias), x.double() @ w.T + bias.double())
    assert_close(sparse @ x.T, w @ x.double().T)
    assert_close(torch.matmul(y, sparse), y.double() @ w)
    assert_close(sparse.T @ y.T, w.T @ y.double().T)


@pytest.mark.parametrize("linear", [functional.linear, tw.linear])
@pytest.mark.parametrize("gradient", ["24sparse", "24dense", "ste"])
def test_a_layers_gradients_in_each_mode(linear, gradient):
    leaves = x, weight, bias = [
        randn(*shape).requires_grad_() for shape in ((2, 5, 40), (12, 40), (12,))
    ]
    arriving = randn(2, 5, 12)
    with tw.trace() as calls:
        sparse = tw.sparsify24(weight, gradient=gradient)
        linear(x, sparse, bias).backward(arriving)
    assert sum(call["op"] == "sparse_linear" for call in calls) == 2
    assert isinstance(weight.grad, tw.Sparse24Tensor) == (gradient == "24sparse")

    exact = [t.detach().double().requires_grad_() for t in (x, sparse.to_dense(), bias)]
    functional.linear(*exact).backward(arriving.double())
    exact[1].grad *= 1 if gradient == "ste" else mask_of(sparse)
    for leaf, each in zip(leaves, exact, strict=True):
        assert_close(leaf.grad.to_dense(), each.grad, slack=2)


def test_the_straight_through_gradient_takes_factors():
    x = TILE.clone().requires_grad_()
    sparse = sparsify24_ste(x, bw_mul0=0.5, bw_mul1=3)
    sparse.to_dense().sum().backward()
    assert torch.equal(x.grad, 0.5 + 2.5 * mask_of(sparse))


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_pattern_is_applied_to_another_matrix(dense, transposed):
    pattern = tw.sparsify24(randn(9, 35), "causal1122")
    pattern = pattern.t() if transposed else pattern
    x, mask = randn(*pattern.shape, seed=1).requires_grad_(), pattern.to_dense() != 0
    result = tw.sparsify24_like(x, pattern, "24dense", out_dense=dense)
    assert isinstance(result, tw.Sparse24Tensor) != dense
    assert torch.equal(result.to_dense(), x * mask)
    result.to_dense().sum().backward()
    assert torch.equal(x.grad, mask.float())


@pytest.mark.parametrize("activation", [functional.relu, functional.gelu, functional.silu])
def test_sparse_activations_stay_packed_through_a_gate(activation):
    def run(a, b, w):
        hidden = activation(a) * b
        (hidden @ w).square().sum().backward()
        return hidden

    leaves = [
        randn(*shape, seed=i).requires_grad_()
        for i, shape in enumerate([(8, 32), (8, 32), (32, 5)])
    ]
    exact = [leaf.detach().double().requires_grad_() for leaf in leaves]
    sparse = tw.sparsify24(leaves[0])
    assert isinstance(run(sparse, *leaves[1:]), tw.Sparse24Tensor)
    run(exact[0] * mask_of(sparse), *exact[1:])
    for leaf, each in zip(leaves, exact, strict=True):
        assert_close(leaf.grad.to_dense(), each.grad, slack=2)


def test_other_operators_see_the_dense_matrix_and_may_not_change_it():
    sparse = tw.sparsify24(randn(6, 9))
    dense = sparse.to_dense()
    for function in (
        torch.exp,
        lambda x: x + 1,
        lambda x: x[2:],
        lambda x: x @ dense[0],
        copy.deepcopy,
    ):
        assert torch.equal(function(sparse).to_dense(), function(dense))
    with pytest.raises(NotImplementedError, match="in place"):
        sparse.add_(dense)


def test_an_optimizer_takes_packed_gradients_under_autocast():
    weight = randn(8, 32).requires_grad_()
    before, optimizer = weight.detach().clone(), torch.optim.Adam([weight])
    for x in randn(2, 4, 32):
        with torch.autocast("cpu", torch.bfloat16):
            sparse = tw.sparsify24(weight)
            functional.linear(x, sparse).square().sum().backward()
    torch.nn.utils.clip_grad_norm_([weight], 1)
    optimizer.step()
    assert torch.equal(weight != before, mask_of(sparse).bool())


def test_a_compiled_layer_trains_as_it_does_eagerly():
    def layer(x, weight):
        return functional.linear(x, tw.sparsify24(weight, gradient="24dense"))

    found = []
    for function in (layer, torch.compile(layer, backend="aot_eager")):
        leaves = randn(5, 40).requires_grad_(), randn(12, 40).requires_grad_()
        found.append((y := function(*leaves), *torch.autograd.grad(y.square().sum(), leaves)))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tw.sparsify24(TILE[0]), ValueError, "x: has 1 axes"),
        (lambda: tw.sparsify24(TILE.numpy()), TypeError, "x: is ndarray"),
        (lambda: tw.sparsify24(TILE.double()), TypeError, "x: dtype"),
        (lambda: tw.sparsify24(TILE, "best"), ValueError, "algo"),
        (lambda: tw.sparsify24(TILE, gradient="none"), ValueError, "gradient"),
        (lambda: tw.sparsify24(TILE, backend="dense"), ValueError, "backend"),
        (lambda: tw.sparsify24_like(TILE, TILE), TypeError, "pattern"),
        (lambda: tw.sparsify24_like(TILE[:3], tw.sparsify24(TILE)), ValueError, "x: shape"),
        (lambda: tw.sparsify24(TILE) @ TILE[:3], ValueError, "cannot multiply"),
        (lambda: tw.sparsify24(TILE) @ TILE.half(), ValueError, "dtype"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
