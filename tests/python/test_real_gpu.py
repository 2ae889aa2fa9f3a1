"""PyTorch's own GPU tensors, where it sees a GPU."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

import tilewave as tw
from plain_fp8 import RECIPES, name_of, relative_error
from support import DTYPES, assert_close, enabled, operations, python, randn
from tilewave import fp8

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SHAPES = (1, 8, 300, 64), (16, 8, 3, 3), (24, 64)
CONV = {("conv", direction) for direction in ("forward", "data_gradient", "weight_gradient")}
ATTENTION = {("attention", "forward"), ("attention", "backward")}


@pytest.fixture(autouse=True)
def _without_tf32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def layers(library, x, filters, weight):
    return (
        library.conv2d(x, filters),
        library.scaled_dot_product_attention(x[:, :, :1], x, x),
        library.linear(x, weight),
    )


def assert_layers(results, inputs):
    expected = layers(functional, *(tensor.double() for tensor in inputs))
    for result, reference in zip(results, expected, strict=True):
        assert_close(result.cpu(), reference)


def with_gradients(function, leaves):
    leaves = [leaf.detach().requires_grad_() for leaf in leaves]
    output = function(*leaves)
    return output, *torch.autograd.grad(output, leaves, randn(*output.shape).to(output))


def assert_trains(ours, theirs, leaves, slack=2):
    results = with_gradients(ours, [leaf.cuda() for leaf in leaves])
    expected = with_gradients(theirs, [leaf.double() for leaf in leaves])
    for result, reference in zip(results, expected, strict=True):
        assert_close(result.cpu(), reference, slack)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_graph_captures_each_operation(dtype):
    inputs = [randn(*shape, dtype=dtype) for shape in SHAPES]
    on_gpu = [torch.zeros_like(tensor, device="cuda") for tensor in inputs]
    layers(tw, *on_gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = layers(tw, *on_gpu)
    for tensor, values in zip(on_gpu, inputs, strict=True):
        tensor.copy_(values)
    graph.replay()
    assert_layers(results, inputs)


def test_work_waits_its_turn_on_the_current_stream():
    inputs = [randn(*shape) for shape in SHAPES]
    late = [tensor.cuda() for tensor in inputs]
    on_gpu = [torch.zeros_like(tensor) for tensor in late]
    layers(tw, *on_gpu)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        for tensor, values in zip(on_gpu, late, strict=True):
            tensor.copy_(values)
        assert_layers(layers(tw, *on_gpu), inputs)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("conv", [functional.conv2d, functional.conv_transpose2d])
def test_enable_serves_convolution_with_pytorchs_strides(conv, layout, dtype):
    x = randn(2, 16, 19, 21, dtype=dtype).contiguous(memory_format=layout)
    leaves = [x, randn(16, 16, 3, 3, dtype=dtype), randn(16, dtype=dtype)]
    layer = partial(conv, stride=2, padding=1)
    stock = layer(*(leaf.cuda() for leaf in leaves))
    with enabled() as calls:
        assert_trains(layer, layer, leaves)
        assert layer(*(leaf.cuda() for leaf in leaves)).stride() == stock.stride()
    assert operations(calls) == CONV
    assert {call["device"] for call in calls} == {"gpu:0"}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [40, 64, 128, 160])
def test_enable_serves_attention(width, dtype):
    leaves = [randn(2, heads, 333, width, dtype=dtype, seed=i) for i, heads in enumerate((4, 2, 2))]
    attend = partial(functional.scaled_dot_product_attention, is_causal=True, enable_gqa=True)
    with enabled() as calls:
        assert_trains(attend, attend, leaves)
    assert operations(calls) == ATTENTION


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 32, 3, padding=1)
        self.encoder = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, batch_first=True)

    def forward(self, x):
        return self.encoder(self.conv(x).flatten(2).mT)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_model_trains(compiled):
    torch.manual_seed(0)
    model = Block()
    on_gpu = copy.deepcopy(model).cuda()
    with enabled(linear=True) as calls:
        ours = torch.compile(on_gpu, backend="aot_eager", fullgraph=True) if compiled else on_gpu
        assert_trains(ours, model.double(), [randn(2, 3, 9, 9)], slack=10)
    assert operations(calls) >= {("conv", "forward"), ("matmul", "forward"), *ATTENTION}


@pytest.mark.parametrize("recipe", RECIPES, ids=name_of)
def test_an_fp8_layer_trains(recipe):
    layer, x = fp8.Linear(200, 72).bfloat16(), randn(50, 200, dtype=torch.bfloat16)
    expected = with_gradients(copy.deepcopy(layer).double(), [x.double()])
    with fp8.autocast(recipe=recipe):
        results = with_gradients(layer.cuda(), [x.cuda()])
    for result, exact in zip(results, expected, strict=True):
        assert relative_error(result.cpu(), exact) < (0.25 if recipe == fp8.NVFP4() else 0.08)


def test_pytorchs_switches_choose_the_precision():
    x, weight = randn(4, 64, 32, 32).cuda(), randn(128, 64, 3, 3, seed=1).cuda()
    with enabled() as calls:
        functional.conv2d(x, weight)
        with torch.autocast("cuda", torch.bfloat16):
            functional.conv2d(x, weight)
    assert [(call["dtype"], call["precision"]) for call in calls] == [("f32",) * 2, ("bf16",) * 2]


def test_enabling_leaves_the_gpu_uninitialised():
    program = """
import torch, tilewave as tw
tw.enable()
torch.nn.functional.conv2d(torch.ones(1, 1, 3, 3), torch.ones(1, 1, 2, 2))
print(torch._C._cuda_hasPrimaryContext(0))"""
    assert python(program) == "False"
