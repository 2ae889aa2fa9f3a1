"""What the layers share: the product of quantised matrices, and the types that suit a device."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch

from .._layout import FP8, Layout
from .._narrow import name_of, scale_sizes
from .._native import MATMUL, Context, Plan
from .._quantize_problem import Scheme
from .._scaled_mm import multiply
from .._scaled_problem import Options
from .._state import current_context
from ._quantize import Quantized
from ._recipes import Recipe, Role

_FNUZ = dict(zip(FP8[:2], FP8[2:], strict=True))
_CHUNK_BYTES = 16


@lru_cache(maxsize=64)
def _multiplies_fnuz(context: Context, gpu: int | None) -> bool:
    codes = Layout.dense(FP8[2], (256, 256))
    fields = {"a": codes, "b": codes.axes(1, 0), "output": replace(codes, dtype="bfloat16")}
    return bool(json.loads(Plan(MATMUL, context, fields, gpu).record())["fp8"] == "native")


@torch.compiler.assume_constant_result
def _prefers_fnuz(device: Any) -> bool:
    """Either form is right anywhere, but the one that the instructions take needs no adjusting."""
    is_gpu = device.type == "cuda"
    return _multiplies_fnuz(current_context(), device.index if is_gpu else None)


def scheme_on(device: Any, recipe: Recipe, role: Role) -> Scheme:
    scheme = recipe.scheme(role)
    if scheme.dtype in _FNUZ and _prefers_fnuz(device):
        return scheme._replace(dtype=_FNUZ[scheme.dtype])
    return scheme


def output_dtype(input: Any) -> Any:
    device = input.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else input.dtype


def require_features(input: Any, features: int) -> None:
    if input.ndim == 0 or input.shape[-1] != features:
        raise ValueError(f"input: shape {tuple(input.shape)} does not end in {features} features")


def _widened(matrix: Any, columns: int) -> Any:
    missing = columns - matrix.shape[1]
    if missing == 0:
        return matrix
    bits = matrix.view(torch.uint8) if matrix.itemsize == 1 else matrix
    return torch.nn.functional.pad(bits, (0, missing)).view(matrix.dtype)


def _packing(operand: Quantized) -> int:
    return 2 if operand.data.dtype == torch.uint8 else 1


def _padded(operand: Quantized, terms: int) -> Quantized:
    data, scale = _widened(operand.data, terms // _packing(operand)), operand.scale
    if operand.block[1]:
        scale = _widened(scale, scale_sizes((1, terms), operand.block)[1])
    return Quantized(data, scale, operand.block, operand.tensor_scale)


def times_transposed(
    left: Quantized, right: Quantized, bias: Any, dtype: Any, is_gradient: bool = False
) -> Any:
    """left @ right.T + bias. The left's data may be a wider float, with no scale."""
    # A GPU's fast kernels read rows in whole chunks. Zeros that are added now change no scale.
    unit = _CHUNK_BYTES * max(_packing(left), _packing(right))
    terms = right.shape[1]
    if terms % unit and (left.data.is_cuda or left.scale is not None):
        left, right = (_padded(operand, terms + -terms % unit) for operand in (left, right))
    right_scale = right.scale.T if right.scale.ndim == 2 else right.scale
    scales = (left.scale, right_scale, left.tensor_scale, right.tensor_scale, None)
    right_block = (right.block[1], right.block[0])
    options = Options(name_of(dtype), left.block, right_block, False, is_gradient)
    return multiply((left.data, right.data.T, bias, *scales), options)[0]
