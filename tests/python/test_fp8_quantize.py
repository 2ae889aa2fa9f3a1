import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from plain_fp8 import (
    E4M3,
    E8M0,
    FP8,
    assert_same,
    block_amax,
    cast,
    dequantized,
    e2m1_codes,
    relative_error,
    spread,
    values_of,
)
from support import DTYPES, assert_close, randn, tensors
from tilewave import fp8

pytestmark = pytest.mark.operation

BYTES = torch.arange(256).to(torch.uint8)


def around(values):
    """Each value, each tie between two, and their neighbours in float32."""
    finite = values[values.isfinite()].float().unique()
    points = torch.cat([finite, (finite[1:] + finite[:-1]) / 2, finite[[0, -1]] * 1.5])
    near = [points.nextafter(torch.tensor(side)) for side in (-torch.inf, torch.inf)]
    return torch.cat([points, *near, torch.tensor([torch.inf, -torch.inf, 1e38, -0.0])])


@pytest.mark.parametrize("dtype", FP8)
def test_every_code_has_pytorchs_value(dtype):
    codes = BYTES.view(dtype)
    for wide in DTYPES:
        assert_same(fp8.Quantized(codes).dequantize(wide), codes.double())


@pytest.mark.parametrize("dtype", FP8)
def test_casts_round_to_even_saturate_and_keep_nan(dtype):
    values = around(BYTES.view(dtype).float())
    codes = fp8.quantize(values, dtype, scale=1.0).data
    assert torch.equal(codes.view(torch.uint8), cast(values, dtype).view(torch.uint8))
    nans = torch.tensor([torch.nan, -torch.nan])
    assert fp8.quantize(nans, dtype, scale=1.0).data.float().isnan().all()


def test_every_e2m1_code_and_cast_is_that_of_ml_dtypes():
    assert_same(fp8.Quantized(BYTES).dequantize(), values_of(BYTES))
    values = around(values_of(BYTES))
    assert torch.equal(fp8.quantize(values, "e2m1", scale=1.0).data, e2m1_codes(values))


def test_every_e8m0_scale_has_pytorchs_value():
    scales = BYTES.view(E8M0)[None]
    quantized = fp8.Quantized(torch.ones(1, 256).to(E4M3), scales, (1, 1))
    assert_same(quantized.dequantize(), scales.double())


BLOCKS = st.sampled_from([(0, 0), (1, 0), (0, 1), (1, 32), (1, 128), (128, 128), (3, 7), (16, 16)])


@given(st.data(), st.sampled_from(DTYPES), st.sampled_from(FP8), BLOCKS, st.booleans())
def test_each_block_is_scaled_to_fill_the_type(data, wide, dtype, block, power_of_two):
    x = data.draw(tensors((data.draw(st.integers(1, 140)), data.draw(st.integers(1, 140))), wide))
    options = {"block": block, "power_of_two": power_of_two, "transpose": True, "amax": True}
    result = fp8.quantize(x, dtype, **options)
    assert result.amax == x.abs().max()
    for quantized, matrix in ((result, x), (result.transposed, x.T)):
        scale = block_amax(matrix, block).double() / torch.finfo(dtype).max
        scale = scale.log2().ceil().exp2() if power_of_two else scale
        torch.testing.assert_close(quantized.scale.double(), scale, rtol=2e-7, atol=0)
        scaled = matrix / spread(scale, block, matrix.shape)
        # Within float32's rounding of a tie, either side is right.
        low, high = (cast(scaled.abs() * (1 + nudge), dtype).double() for nudge in (-3e-7, 3e-7))
        values = quantized.data.double() * scaled.sign()
        assert ((low <= values) & (values <= high)).all()
        assert_close(quantized.dequantize(), dequantized(quantized))


def test_mxfp8_rounds_its_scales_up_so_that_nothing_clips():
    x = randn(5, 70) * torch.logspace(-30, 30, 5)[:, None]
    x[0, :32], x[1, 40] = 0, torch.nan
    result = fp8.quantize(x, recipe=fp8.MXFP8())
    exponents = 127 + (block_amax(x, (1, 32)).double() / 448).log2().ceil()
    assert torch.equal(
        result.scale.view(torch.uint8), exponents.clamp_min(0).nan_to_num(255).byte()
    )
    assert all(
        relative_error(result.dequantize()[row], x[row].double()) < 0.04 for row in (2, 3, 4)
    )


def test_nvfp4_has_a_scale_for_each_16_and_one_for_the_tensor():
    x = randn(9, 41)
    result = fp8.quantize(x, recipe=fp8.NVFP4())
    tensor_scale = x.abs().max() / (448 * 6)
    torch.testing.assert_close(result.tensor_scale, tensor_scale)
    assert_same(result.scale, cast(block_amax(x, (1, 16)) / 6 / tensor_scale, E4M3))
    scaled = x / spread(result.scale, (1, 16), x.shape) / tensor_scale
    assert torch.equal(result.data, e2m1_codes(scaled))
    assert_close(result.dequantize(), dequantized(result))


@pytest.mark.parametrize(
    ("dtype", "value", "ends"), [("e2m1", 2.3, (2, 3)), ("e4m3", 16.6, (16, 18))]
)
def test_stochastic_rounding_is_unbiased_and_follows_its_seed(dtype, value, ends):
    x = torch.full((64, 256), value)
    first, again, other = (
        fp8.quantize(x, dtype, scale=1.0, stochastic=True, seed=seed).dequantize()
        for seed in (1, 1, 2)
    )
    assert tuple(first.unique().tolist()) == ends
    assert first.mean() == pytest.approx(value, abs=0.015 * (ends[1] - ends[0]))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_the_hadamard_transform_spreads_an_outlier_and_keeps_products():
    x = randn(32, 6)
    x[3, 0] = 100
    turned = fp8.quantize(x, block=16, transpose=True, hadamard=True).transposed.dequantize()
    assert turned.abs().max() < 30
    assert relative_error(turned @ turned.T, x.double().T @ x.double()) < 0.04


@pytest.mark.parametrize("peak", [0.0, torch.inf, torch.nan])
def test_without_a_usable_amax_the_scale_is_one(peak):
    assert fp8.quantize(torch.tensor([0.0, peak])).scale == 1


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (7,), (2, 3, 5)])
def test_leading_axes_are_rows_and_may_be_empty(shape):
    x = randn(*shape)
    result = fp8.quantize(x, block=4, amax=True)
    assert result.data.shape == result.shape == shape
    assert result.amax == max(x.abs().flatten().tolist(), default=0)
    torch.testing.assert_close(result.dequantize(), x, rtol=1 / 16, atol=1e-4)


def test_numpy_arrays_give_the_types_of_ml_dtypes():
    x = randn(4, 40)
    result = fp8.quantize(x.numpy(), ml_dtypes.float8_e5m2, block=32, scale_dtype="e8m0")
    assert (result.data.dtype, result.scale.dtype) == (
        ml_dtypes.float8_e5m2,
        ml_dtypes.float8_e8m0fnu,
    )
    expected = fp8.quantize(x, "e5m2", block=32, scale_dtype="e8m0").dequantize()
    np.testing.assert_array_equal(result.dequantize(), expected.numpy())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dtype": torch.int8}, TypeError, "dtype: is int8"),
        ({"block": (1, -2)}, ValueError, "block"),
        ({"block": (1, 2, 3)}, TypeError, "block"),
        ({"block": 4, "scale": torch.ones(3, 3)}, ValueError, "scale"),
        ({"scale_dtype": "e5m2"}, TypeError, "scale_dtype"),
        ({"hadamard": True}, ValueError, "transpose=True"),
        ({"hadamard": True, "transpose": True}, ValueError, "hadamard"),
        ({"recipe": "mxfp8"}, TypeError, "recipe"),
        ({"recipe": fp8.MXFP8(), "block": 4}, ValueError, "recipe"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        fp8.quantize(randn(4, 8), **options)
