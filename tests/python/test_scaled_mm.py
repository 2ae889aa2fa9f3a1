import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tilewave as tw
from plain_fp8 import E4M3, E5M2, FP8, assert_same, cast, dequantized, relative_error
from support import DTYPES, assert_close, randn, tensors
from tilewave import fp8

pytestmark = pytest.mark.operation

SCALINGS = st.sampled_from(
    [
        {},
        {"block": (1, None)},
        {"block": (1, 128)},
        {"block": (128, 128)},
        {"block": (5, 24)},
        {"block": 32, "scale_dtype": "e8m0"},
        {"block": 16, "scale_dtype": "e4m3"},
    ]
)


@st.composite
def operands(draw, shape, may_be_wide):
    """A matrix whose rows are summed along, and its values."""
    dtype = draw(st.sampled_from([*FP8, "e2m1", *(DTYPES if may_be_wide else [])]))
    x = draw(tensors(shape, dtype if dtype in DTYPES else torch.float32))
    if dtype in DTYPES:
        return fp8.Quantized(x), x.double()
    quantized = fp8.quantize(x, dtype, **draw(SCALINGS))
    if dtype != "e2m1" and draw(st.booleans()):
        turned = quantized.data.T.contiguous().T
        quantized = fp8.Quantized(turned, quantized.scale, quantized.block, quantized.tensor_scale)
    return quantized, dequantized(quantized)


def times_transposed(a, b, *more, **options):
    options |= {"block_a": a.block, "block_b": b.block[::-1]}
    options |= {"tensor_scale_a": a.tensor_scale, "tensor_scale_b": b.tensor_scale}
    return tw.scaled_mm(a.data, b.data.T, a.scale, b.scale.T, *more, **options)


@given(
    st.data(),
    st.sampled_from([1, 2, 7, 16, 33, 130]),
    st.integers(1, 140),
    st.integers(1, 300) | st.sampled_from([32, 160, 256]),
    st.sampled_from(DTYPES),
)
def test_any_types_scales_sizes_and_layouts(data, m, n, k, dtype):
    a, a_values = data.draw(operands((m, k), may_be_wide=True))
    b, b_values = data.draw(operands((n, k), may_be_wide=False))
    dtype = a.data.dtype if a.scale is None else dtype
    bias = data.draw(st.none() | tensors((n,), dtype))
    result, amax = times_transposed(a, b, bias, out_dtype=dtype, return_amax=True)
    expected = a_values @ b_values.T + (0 if bias is None else bias.double())
    assert result.dtype == dtype
    assert_close(result, expected)
    assert amax == pytest.approx(result.abs().max().item(), rel=torch.finfo(dtype).eps)


@pytest.mark.parametrize("types", [(E4M3, E4M3), (E5M2, E4M3)])
@pytest.mark.parametrize("shapes", [((), ()), ((48, 1), (1, 32))])
def test_pytorchs_arguments_give_pytorchs_result(types, shapes):
    a, b = randn(48, 64).to(types[0]), randn(32, 64).to(types[1]).T
    arguments = a, b, *(randn(*shape, seed=1).abs() for shape in shapes)
    expected = torch._scaled_mm(*arguments, out_dtype=torch.float32)
    assert_close(tw.scaled_mm(*arguments, out_dtype=torch.float32), expected.double())


def test_the_usual_blocks_are_known_by_their_scales_shapes():
    a, b = fp8.quantize(randn(5, 300), block=128), fp8.quantize(randn(130, 300), block=(128, 128))
    result = tw.scaled_mm(a.data, b.data.T, a.scale, b.scale.T, out_dtype=torch.float32)
    assert_close(result, dequantized(a) @ dequantized(b).T)


@pytest.mark.parametrize("dtype", FP8)
def test_an_fp8_result_is_divided_by_its_scale_and_saturates(dtype):
    a, b = ((randn(n, 32) * 2).round().to(E4M3) for n in (20, 24))
    exact = a.double() @ b.double().T
    scale = 32 / torch.finfo(dtype).max
    scale = 2.0 ** round(np.log2(scale))
    result, amax = tw.scaled_mm(a, b.T, scale_result=scale, out_dtype=dtype, return_amax=True)
    assert_same(result, cast(exact / scale, dtype))
    assert amax == exact.abs().max() > torch.finfo(dtype).max * scale


@pytest.mark.parametrize("dtype", FP8)
@pytest.mark.parametrize("rows", [1, 64])
@pytest.mark.parametrize("other", [E4M3, torch.float8_e4m3fnuz, torch.bfloat16])
def test_every_code_is_right_whichever_form_the_device_has(dtype, rows, other):
    codes = torch.zeros(256, 32, dtype=torch.uint8)
    codes[:, 5] = torch.arange(256)
    codes, ones = codes.view(dtype), torch.ones(rows, 32).to(other)
    result = tw.scaled_mm(ones, codes.T, out_dtype=torch.bfloat16)
    values = codes[:, 5].double()
    assert_same(result[:, ~values.isinf()], values[~values.isinf()].expand(rows, -1))
    assert not result[:, values.isinf()].isfinite().any()


def test_leading_axes_are_a_batch():
    a, b = randn(3, 5, 20).to(E4M3), randn(20, 7).to(E5M2)
    assert_close(tw.scaled_mm(a, b, 0.5, 3, out_dtype=torch.float32), a.double() @ b.double() * 1.5)


def test_an_empty_sum_leaves_the_bias():
    a, bias = torch.zeros(3, 0).to(E4M3), randn(3)
    assert torch.equal(tw.scaled_mm(a, a.T, bias=bias, out_dtype=bias.dtype), bias.expand(3, 3))


def test_numpy_arrays():
    a, b = randn(4, 9).numpy(), randn(9, 3).numpy().astype(ml_dtypes.float8_e4m3fn)
    expected = a.astype(np.float64) @ b.astype(np.float64) * 2
    assert_close(torch.from_numpy(tw.scaled_mm(a, b, scale_b=2.0)), torch.from_numpy(expected))


def test_a_compiled_function_quantises_and_multiplies_in_one_graph():
    def function(x, weight):
        a, b = fp8.quantize(x, recipe=fp8.MXFP8()), fp8.quantize(weight, recipe=fp8.NVFP4())
        return times_transposed(a, b, out_dtype=torch.float32), a.dequantize()

    x, weight = randn(5, 64), randn(7, 64)
    results = torch.compile(function, backend="aot_eager", fullgraph=True)(x, weight)
    assert all(map(torch.equal, results, function(x, weight)))
    assert relative_error(results[0], x.double() @ weight.double().T) < 0.15


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"mat1": randn(4, 64), "mat2": randn(64, 6)}, TypeError, "mat2: .* must be FP8"),
        ({"mat1": torch.ones(4, 64, dtype=torch.int8)}, TypeError, "mat1"),
        ({"mat1": [1.0]}, TypeError, "mat1"),
        ({"mat1": randn(64).to(E4M3)}, ValueError, "mat1: has 1 axes"),
        ({"mat2": randn(63, 6).to(E4M3)}, ValueError, "mat2: shape"),
        ({"scale_a": torch.ones(4, 2)}, ValueError, "scale_a: .* needs block_a"),
        ({"scale_a": torch.ones(4, 3), "block_a": 32}, ValueError, "scale_a"),
        ({"scale_b": torch.ones(1).double()}, TypeError, "scale_b"),
        ({"tensor_scale_a": torch.ones(2)}, ValueError, "tensor_scale_a"),
        ({"bias": randn(5)}, ValueError, "bias"),
        ({"out_dtype": torch.int8}, TypeError, "out_dtype"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        tw.scaled_mm(**{"mat1": randn(4, 64).to(E4M3), "mat2": randn(64, 6).to(E4M3)} | change)
