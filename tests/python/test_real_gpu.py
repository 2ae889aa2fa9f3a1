"""PyTorch's own GPU tensors, where it sees a GPU."""

import pytest
import torch
from torch.nn import functional

import tilewave as tw
from support import DTYPES, assert_close, randn

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_graph_captures_each_operation(dtype):
    def layers(conv2d, attend, linear, x, filters, weight):
        return conv2d(x, filters), attend(x[:, :, :1], x, x), linear(x, weight)

    shapes = (1, 8, 300, 64), (16, 8, 3, 3), (24, 64)
    inputs = [randn(*shape, dtype=dtype) for shape in shapes]
    on_gpu = [torch.zeros_like(tensor, device="cuda") for tensor in inputs]
    ours = tw.conv2d, tw.scaled_dot_product_attention, tw.linear
    layers(*ours, *on_gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = layers(*ours, *on_gpu)
    for tensor, values in zip(on_gpu, inputs, strict=True):
        tensor.copy_(values)
    graph.replay()

    theirs = functional.conv2d, functional.scaled_dot_product_attention, functional.linear
    expected = layers(*theirs, *(tensor.double() for tensor in inputs))
    for result, reference in zip(results, expected, strict=True):
        assert_close(result.cpu(), reference)
