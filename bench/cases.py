"""The benchmark's cases, in groups that each have a target."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch.nn import functional

import tilewave as tw
from attention_cases import attention, decode, sliding_window, training
from case import Calls, Case, Group, random_tensors, total_bytes
from conv_cases import conv
from operator_cases import sparse_linear, swiglu


def matmul(m: int, n: int, k: int) -> Case:
    def make(dtype: Any) -> Calls:
        a, b = random_tensors(dtype, (m, k), (k, n))
        return Calls(
            {"": partial(tw.matmul, a, b)}, [partial(torch.matmul, a, b)], total_bytes(a, b)
        )

    return Case(f"matmul {m}x{n}x{k}", make)


def linear(m: int, n: int, k: int) -> Case:
    def make(dtype: Any) -> Calls:
        x, w = random_tensors(dtype, (m, k), (n, k))
        return Calls(
            {"": partial(tw.linear, x, w)}, [partial(functional.linear, x, w)], total_bytes(x, w)
        )

    return Case(f"linear {m}x{n}x{k}", make)


def _both_ways(layers: list[partial[Case]]) -> list[Case]:
    return [layer(backward=backward) for layer in layers for backward in (False, True)]


_LAYERS_3X3 = [
    partial(conv, (1, 320, 64, 64), 320, 3),
    partial(conv, (1, 1280, 16, 16), 1280, 3),
    partial(conv, (1, 128, 256, 256), 128, 3),
    partial(conv, (8, 256, 14, 14), 256, 3),
]
_LAYERS_3X3X3 = [
    partial(conv, (1, 32, 64, 64, 64), 32, 3),
    partial(conv, (1, 64, 32, 32, 32), 64, 3),
    partial(conv, (1, 1, 64, 64, 64), 32, 3),
]
_OTHER_DENSE_LAYERS = [
    partial(conv, (8, 3, 224, 224), 64, 7, stride=2),
    partial(conv, (8, 256, 56, 56), 64, 1),
    partial(conv, (1, 256, 64, 64), 128, 4, stride=2, transposed=True),
    partial(conv, (1, 512, 8192), 512, 7, dilation=3),
]
_DEPTHWISE_LAYERS = [
    partial(conv, (8, 144, 56, 56), 144, 3, depthwise=True),
    partial(conv, (8, 96, 56, 56), 96, 7, depthwise=True),
    partial(conv, (1, 128, 56, 56), 128, 31, depthwise=True),
]
_ATTENTION_SHAPES = [(1, 128, 8, 64), (1, 512, 8, 64), (1, 2048, 32, 64), (1, 4096, 8, 40)]

GROUPS = [
    Group("Large matmul", 1.0, [matmul(2048, 2048, 2048)]),
    Group("Small-batch linear", 1.8, [linear(16, 4096, 4096)]),
    Group("3x3 forward", 2.5, [layer() for layer in _LAYERS_3X3]),
    Group("3x3 backward", 2.8, [layer(backward=True) for layer in _LAYERS_3X3]),
    Group("3x3x3 forward and backward", 3.0, _both_ways(_LAYERS_3X3X3)),
    Group("Other dense, forward and backward", 1.3, _both_ways(_OTHER_DENSE_LAYERS)),
    Group("Depthwise forward", 1.6, [layer() for layer in _DEPTHWISE_LAYERS]),
    Group("Depthwise backward", 4.0, [layer(backward=True) for layer in _DEPTHWISE_LAYERS]),
    Group("Attention forward", 1.2, [attention(shape) for shape in _ATTENTION_SHAPES]),
    Group("Causal forward", 1.8, [attention(shape, True) for shape in _ATTENTION_SHAPES[:3]]),
    Group("Causal forward and backward", 1.8, [training((1, n, 8, 64)) for n in (512, 1024)]),
    Group("Sliding window", 8.0, [sliding_window((1, 2048, 8, 64), 256)]),
    Group("Decode", 3.5, [decode(8192, 32, 8, 128)]),
    Group("SwiGLU", 1.2, [swiglu(512, 1024, 4096, backward) for backward in (False, True)]),
    Group("2:4 sparse linear", 1.6, [sparse_linear(512, 4096, 4096)]),
]

# One layer at two volumes, which should run at the same rate and in the same workspace.
VOLUMES = _both_ways([partial(conv, (1, 32, depth, 96, 96), 32, 3) for depth in (32, 320)])

# For the cost of a call from Python.
TINY = [matmul(4, 4, 4), linear(4, 4, 4), conv((1, 2, 4, 4), 2, 3), attention((1, 4, 1, 8))]

# For a GPU, in fp16 and bf16. The targets are for NVIDIA's cuBLAS, cuDNN and FlashAttention-2.
_PREFILL_SHAPES = [(4, 4096, 32, 64), (4, 4096, 16, 128)]
GPU_GROUPS = [
    Group("Large matmul", 0.6, [matmul(4096, 4096, 4096), linear(8192, 8192, 8192)]),
    Group("3x3 forward", 0.6, [conv((8, 320, 64, 64), 320, 3), conv((8, 128, 256, 256), 128, 3)]),
    Group("3x3 backward", 0.6, [conv((8, 320, 64, 64), 320, 3, backward=True)]),
    Group("3x3x3", 0.6, _both_ways([partial(conv, (2, 128, 32, 32, 32), 128, 3)])),
    Group("Depthwise", 0.6, _both_ways([partial(conv, (64, 96, 56, 56), 96, 7, depthwise=True)])),
    Group("Attention forward", 0.9, [attention(shape) for shape in _PREFILL_SHAPES]),
    Group("Causal forward", 0.9, [attention(shape, True) for shape in _PREFILL_SHAPES]),
    Group("Causal forward and backward", 0.6, [training(shape) for shape in _PREFILL_SHAPES]),
    Group("Decode", 0.9, [decode(8192, 32, 8, 128)]),
    Group("SwiGLU", 0.6, [swiglu(8192, 1024, 4096, backward) for backward in (False, True)]),
    Group("2:4 sparse linear", 0.6, [sparse_linear(8192, 4096, 4096)]),
]
