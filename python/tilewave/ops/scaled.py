"""The operators of scaled products and quantisation. None has a backward pass."""

from __future__ import annotations

from typing import Any

import torch

from .. import _quantize_problem as casts
from .. import _scaled_problem as products
from .._layout import Layout
from .._quantize_problem import Scheme, Wanted
from ._define import define, empty


def _hashable(values: Any) -> list[Any]:
    return [tuple(value) if isinstance(value, list) else value for value in values]


def _parse_product(arguments: Any) -> tuple[Any, products.Options]:
    count = len(products.ARGUMENTS)
    return arguments[:count], products.Options._make(_hashable(arguments[count:]))


def _fake_product(*arguments: Any) -> Any:
    (a, b, *_), options = _parse_product(arguments)
    sizes = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    output = empty(Layout.dense(options.out_dtype, sizes), a)
    return [output, a.new_empty((), dtype=torch.float32)] if options.with_amax else [output]


product = define(
    "scaled_product",
    "(Tensor mat1, Tensor mat2, "
    + "".join(f"Tensor? {name}, " for name in products.ARGUMENTS[2:])
    + "str out_dtype, int[]? block_a, int[]? block_b, bool with_amax, bool is_gradient)"
    + " -> Tensor[]",
    lambda *arguments: products.product(*_parse_product(arguments)),
    _fake_product,
)


def _parse_cast(options: Any) -> tuple[Scheme, Wanted]:
    return Scheme._make(_hashable(options[:-2])), Wanted._make(options[-2:])


def _fake_quantize(matrix: Any, scale: Any, seed: Any, *options: Any) -> Any:
    scheme, wanted = _parse_cast(options)
    names = casts.results(scheme, wanted, scale is not None)
    return [empty(casts.result_layout(name, matrix.shape, scheme), matrix) for name in names]


quantize = define(
    "quantize",
    "(Tensor matrix, Tensor? scale, Tensor? seed, str dtype, int[] block, str scale_dtype,"
    " bool power_of_two, bool stochastic, bool hadamard, bool transposed, bool amax) -> Tensor[]",
    lambda matrix, scale, seed, *rest: casts.quantize(matrix, scale, seed, *_parse_cast(rest)),
    _fake_quantize,
)
dequantize = define(
    "dequantize",
    "(Tensor codes, Tensor? scale, Tensor? tensor_scale, int[] block, SymInt columns, str dtype)"
    " -> Tensor",
    casts.dequantize,
    lambda codes, *rest: empty(Layout.dense(rest[-1], (codes.shape[0], rest[-2])), codes),
)
