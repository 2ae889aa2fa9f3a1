"""Quantisation as its formulas have it, with the casts of PyTorch and ml_dtypes."""

import ml_dtypes
import numpy as np
import torch

from tilewave import fp8

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
FP8 = [E4M3, E5M2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
E8M0 = torch.float8_e8m0fnu
RECIPES = [
    fp8.DelayedScaling(),
    fp8.CurrentScaling(),
    fp8.BlockScaling(),
    fp8.MXFP8(),
    fp8.NVFP4(),
]


def name_of(recipe):
    return type(recipe).__name__


def cast(values, dtype):
    largest = torch.finfo(dtype).max
    return values.float().clamp(-largest, largest).to(dtype)


def e2m1_codes(values):
    """Two to a byte, along the last axis."""
    codes = values.clamp(-6, 6).float().numpy().astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    codes = torch.nn.functional.pad(torch.from_numpy(codes), (0, values.shape[-1] % 2))
    return codes[..., 0::2] | codes[..., 1::2] << 4


def values_of(codes, columns=None):
    if codes.dtype != torch.uint8:
        return codes.double()
    halves = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)[..., :columns].contiguous()
    return torch.from_numpy(halves.numpy().view(ml_dtypes.float4_e2m1fn).astype(np.float64))


def sides(block, shape):
    return [side or max(size, 1) for side, size in zip(block, shape, strict=True)]


def spread(scale, block, shape):
    """One scale for each element."""
    rows, columns = sides(block, shape)
    scale = torch.atleast_2d(scale.double())
    return scale.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: shape[0], : shape[1]]


def block_amax(matrix, block):
    pooled = matrix.float().abs()[None]
    return torch.nn.functional.max_pool2d(pooled, sides(block, matrix.shape), ceil_mode=True)[0]


def dequantized(quantized):
    values = values_of(quantized.data, quantized.columns)
    values = values * spread(quantized.scale, quantized.block, values.shape)
    return values if quantized.tensor_scale is None else values * quantized.tensor_scale.double()


def relative_error(result, expected):
    return float((result.detach().double() - expected.detach()).norm() / expected.detach().norm())


def assert_same(result, expected):
    torch.testing.assert_close(result.double(), expected.double(), rtol=0, atol=0, equal_nan=True)
