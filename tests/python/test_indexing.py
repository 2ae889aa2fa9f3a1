import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tilewave as tw
from support import DTYPES, assert_close, double, randn, tensors

pytestmark = pytest.mark.operation


def plain_add(input, index, source, scaling, alpha):
    return input.index_add(0, index, source if scaling is None else source * scaling, alpha=alpha)


def plain_select(sources, indices):
    return torch.cat(
        [source[index].flatten() for source, index in zip(sources, indices, strict=True)]
    )


def with_gradients(function, leaves):
    leaves = [leaf.detach().requires_grad_() for leaf in leaves]
    output = function(*leaves)
    arriving = randn(*output.shape, dtype=torch.bfloat16).to(output.dtype)
    return output, *torch.autograd.grad(output, leaves, arriving)


@st.composite
def indices_into(draw, rows):
    entries = draw(st.lists(st.integers(0, rows - 1), max_size=12))
    return torch.tensor(entries, dtype=draw(st.sampled_from([torch.int32, torch.int64])))


@given(
    st.data(),
    st.sampled_from(DTYPES),
    st.lists(st.integers(1, 40), min_size=2, max_size=3),
    st.booleans(),
    st.sampled_from([1, -0.75]),
)
def test_scaled_index_add_with_repeats_and_any_strides(data, dtype, shape, scales, alpha):
    index = data.draw(indices_into(shape[0]))
    leaves = [
        data.draw(tensors(sizes, dtype)) for sizes in (shape, (len(index), *shape[1:]), shape[-1:])
    ]

    def by(add):
        return lambda x, source, scaling=None: add(x.clone(), index, source, scaling, alpha)

    results = with_gradients(by(tw.scaled_index_add), leaves[: 2 + scales])
    expected = with_gradients(by(plain_add), map(double, leaves[: 2 + scales]))
    for result, exact in zip(results, expected, strict=True):
        assert_close(result, exact)
    assert (
        tw.scaled_index_add(leaves[0], index, leaves[1], leaves[2] if scales else None, alpha)
        is leaves[0]
    )
    assert_close(leaves[0], expected[0])


@given(
    st.data(),
    st.sampled_from(DTYPES),
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 50)), min_size=1, max_size=3),
)
def test_index_select_cat_with_repeats_and_any_strides(data, dtype, shapes):
    sources = [data.draw(tensors(shape, dtype)) for shape in shapes]
    indices = [data.draw(indices_into(shape[0])) for shape in shapes]
    output, *gradients = with_gradients(lambda *x: tw.index_select_cat(x, indices), sources)
    expected, *exact = with_gradients(lambda *x: plain_select(x, indices), map(double, sources))
    assert torch.equal(output.double(), expected)
    for result, each in zip(gradients, exact, strict=True):
        assert_close(result, each)


def test_the_bits_do_not_depend_on_the_threads():
    index, leaves = torch.arange(300) % 7, [randn(7, 40, 96), randn(300, 40, 96), randn(96)]
    found = []
    for threads in (1, 2):
        with tw.options(threads=threads):
            found.append(
                with_gradients(
                    lambda x, *more: tw.scaled_index_add(x.clone(), index, *more), leaves
                )
            )
    assert all(map(torch.equal, *found))


@pytest.mark.parametrize("bad", [-1, 4, 2**40])
def test_an_index_out_of_range_is_named_and_changes_nothing(bad):
    x, index = randn(4, 2, 3), torch.tensor([0, bad])
    with pytest.raises(ValueError, match=f"entry 1 is {bad}, which is out of range for 4 rows"):
        tw.scaled_index_add(x, index, randn(2, 2, 3))
    with pytest.raises(ValueError, match="out of range"):
        tw.index_select_cat([x[:, 0]], [index])
    assert torch.equal(x, randn(4, 2, 3))


def test_numpy_arrays():
    x, index = np.ones((3, 2), np.float32), np.array([2, 2])
    tw.scaled_index_add(x, index, x[:2].copy(), np.float32([1, 2]))
    assert tw.index_select_cat([x, x.T], [index[:1], index[:1] - 1]).tolist() == [3, 5, 1, 1, 5]


def test_both_compile_to_one_graph():
    index = torch.tensor([3, 0, 3])

    def block(x, scaling):
        picked = tw.index_select_cat([x.flatten(1)], [index]).view(3, 2, 8)
        return tw.scaled_index_add(x * 2, index, picked.sin(), scaling, 0.5)

    compiled, leaves = (
        torch.compile(block, backend="aot_eager", fullgraph=True),
        [randn(5, 2, 8), randn(8)],
    )
    torch.testing.assert_close(with_gradients(compiled, leaves), with_gradients(block, leaves))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": randn(4)}, ValueError, "input: has 1 axes"),
        ({"input": randn(4, 3).requires_grad_()}, ValueError, "input: is a leaf"),
        ({"input": randn(1, 3).expand(4, 3)}, ValueError, "input"),
        ({"index": torch.ones(2)}, TypeError, "index"),
        ({"index": torch.ones(2, 1).long()}, ValueError, "index"),
        ({"source": randn(3, 3)}, ValueError, "source: shape"),
        ({"source": randn(2, 3).half()}, TypeError, "source"),
        ({"scaling": randn(4)}, ValueError, "scaling: shape"),
        ({"alpha": "1"}, TypeError, "alpha"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        tw.scaled_index_add(
            **{"input": randn(4, 3), "index": torch.arange(2), "source": randn(2, 3)} | change
        )


def test_sources_that_do_not_go_together_are_named():
    index = torch.arange(2)
    with pytest.raises(ValueError, match="1 for 2 sources"):
        tw.index_select_cat([randn(2, 2)] * 2, [index])
    with pytest.raises(TypeError, match=r"sources\[1\]"):
        tw.index_select_cat([randn(2, 2), randn(2, 2).half()], [index] * 2)
