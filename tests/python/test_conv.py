import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import tilewave as tw
from support import DTYPES, assert_as_pytorch, assert_close, randn, tensors

pytestmark = pytest.mark.operation


def functions(axes):
    return getattr(tw, f"conv{axes}d"), getattr(functional, f"conv{axes}d")


@given(st.data(), st.sampled_from(DTYPES), st.integers(1, 3), st.integers(1, 3))
def test_conv_as_pytorch(data, dtype, axes, groups):
    def per_axis(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * axes))

    taps, dilation, extra = per_axis(1, 3), per_axis(1, 2), per_axis(1, 9)
    sizes = [(t - 1) * d + e for t, d, e in zip(taps, dilation, extra, strict=True)]
    channels, filters = data.draw(st.integers(1, 18)), groups * data.draw(st.integers(1, 18))
    batch = data.draw(st.sampled_from([(1,), (2,), (), (0,)]))
    assert_as_pytorch(
        *functions(axes),
        data.draw(tensors((*batch, groups * channels, *sizes), dtype)),
        data.draw(tensors((filters, channels, *taps), dtype)),
        data.draw(st.none() | tensors((filters,), dtype)),
        stride=per_axis(1, 3),
        padding=per_axis(0, 2),
        dilation=dilation,
        groups=groups,
    )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid", 1, [2], [0, 1]])
def test_padding_spellings(padding):
    x, weight = randn(1, 3, 9, 8), randn(4, 3, 2, 3)
    assert_as_pytorch(*functions(2), x, weight, padding=padding, dilation=(1, 2))


def test_padding_for_each_side():
    x, weight = randn(1, 3, 9, 8), randn(4, 3, 3, 3)
    expected = functional.conv2d(functional.pad(x, (0, 3, 2, 1)).double(), weight.double())
    assert_close(tw.conv2d(x, weight, padding=((2, 1), (0, 3))), expected)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_output_strides_match_pytorch(axes):
    def layouts(tensor):
        return tensor, tensor.movedim(1, -1).contiguous().movedim(-1, 1)

    ours, theirs = functions(axes)
    # For one small volume, PyTorch has a fallback that ignores the layout.
    x, weight = randn(2, 8, *[12] * axes), randn(16, 8, *[3] * axes)
    for pair in itertools.product(layouts(x), layouts(weight)):
        assert ours(*pair).stride() == theirs(*pair).stride(), [t.stride() for t in pair]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stride": 0}, ValueError, "stride"),
        ({"stride": 1.5}, TypeError, "stride"),
        ({"stride": (1, 1, 1)}, ValueError, "stride"),
        ({"stride": 2**70}, ValueError, "stride"),
        ({"stride": 2, "padding": "same"}, ValueError, "padding"),
        ({"padding": "full"}, ValueError, "padding"),
        ({"padding": -1}, ValueError, "pad"),
        ({"dilation": 9}, ValueError, "weight"),
        ({"groups": 3}, ValueError, "groups"),
        ({"bias": torch.ones(3)}, ValueError, "bias"),
        ({"bias": torch.ones(4).half()}, TypeError, "bias"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        tw.conv2d(randn(1, 4, 8, 8), randn(4, 4, 3, 3), **options)
