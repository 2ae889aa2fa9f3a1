"""The cases of SwiGLU, 2:4 sparsity and the indexing operators."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch.nn import functional

import tilewave as tw
from case import Call, Calls, Case, random_tensors, total_bytes


def plain_swiglu(x: Any, w1: Any, b1: Any, w2: Any, b2: Any, w3: Any, b3: Any) -> Any:
    hidden = functional.silu(functional.linear(x, w1, b1)) * functional.linear(x, w2, b2)
    return functional.linear(hidden, w3, b3)


def swiglu_tensors(dtype: Any, m: int, k: int, h: int) -> list[Any]:
    tensors = random_tensors(dtype, (m, k), (h, k), (h,), (h, k), (h,), (k, h), (k,))
    for weight in tensors[1::2]:
        weight /= weight.shape[1] ** 0.5
    return tensors


def swiglu(m: int, k: int, h: int, backward: bool = False) -> Case:
    def make(dtype: Any) -> Calls:
        tensors = [x.requires_grad_(backward) for x in swiglu_tensors(dtype, m, k, h)]
        (arriving,) = random_tensors(dtype, (m, k), seed=1)

        def run(function: Any) -> Any:
            output = function(*tensors)
            return torch.autograd.grad(output, tensors, arriving) if backward else output

        return Calls(
            {"": partial(run, tw.swiglu)}, [partial(run, plain_swiglu)], total_bytes(*tensors)
        )

    return Case(f"SwiGLU {m}x{k}->{h}{', forward and backward' if backward else ''}", make)


def sparse_linear(m: int, n: int, k: int) -> Case:
    """The weight is packed beforehand, as it is stored. The peer has its zeros."""

    def make(dtype: Any) -> Calls:
        x, weight = random_tensors(torch.float32, (m, k), (n, k))
        x, sparse = x.to(dtype), tw.sparsify24(weight).to(dtype)
        ours, peer = (partial(functional.linear, x, w) for w in (sparse, sparse.to_dense()))
        return Calls({"": ours}, [peer], total_bytes(x, *sparse.packed()))

    return Case(f"2:4 linear {m}x{n}x{k}", make)


def indexing(rows: int, picked: int, lines: int, width: int) -> dict[str, tuple[Call, Call, int]]:
    """Ours, the peer's, and the bytes that must be read and written."""
    shapes = (rows, lines, width), (picked, lines, width), (width,)
    table, source, scaling = random_tensors(torch.float32, *shapes)
    index, each = torch.randperm(rows)[:picked], source.nbytes
    leaves = [x.detach().requires_grad_() for x in (source, scaling, table.flatten(1))]

    def plain_add(x: Any, index: Any, source: Any, scaling: Any) -> Any:
        return x.index_add_(0, index, source * scaling)

    def plain_select(sources: Any, indices: Any) -> Any:
        return sources[0].index_select(0, indices[0]).flatten()

    def calls(add: Any, select: Any) -> list[Call]:
        added, selected = add(table.clone(), index, *leaves[:2]), select(leaves[2:], [index])
        return [
            partial(add, table, index, source, scaling),
            partial(torch.autograd.grad, added, leaves[:2], table, retain_graph=True),
            partial(select, [table.flatten(1)], [index]),
            partial(torch.autograd.grad, selected, leaves[2], source.flatten(), retain_graph=True),
        ]

    names = (
        "scaled_index_add",
        "scaled_index_add, backward",
        "index_select_cat",
        "index_select_cat, backward",
    )
    moved = (3 * each, 3 * each, 2 * each, each + table.nbytes)
    both = calls(tw.scaled_index_add, tw.index_select_cat), calls(plain_add, plain_select)
    return dict(zip(names, zip(*both, moved, strict=True), strict=True))
