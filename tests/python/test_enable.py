"""tilewave.enable(): PyTorch's own functions and modules, on Tilewave's kernels."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

import tilewave as tw
from support import assert_close, enabled, operations, randn, tensors
from tilewave._dropin import tally

CONV = {("conv", direction) for direction in ("forward", "data_gradient", "weight_gradient")}
ATTENTION = {("attention", "forward"), ("attention", "backward")}


def results_of(function, leaves):
    leaves = [leaf.detach().requires_grad_() for leaf in leaves]
    output = function(*leaves)
    return output, *torch.autograd.grad(output, leaves, randn(*output.shape).to(output.dtype))


def assert_served(function, leaves, expected_operations, **settings):
    """Returns the results with Tilewave."""
    with enabled(**settings) as calls:
        results = results_of(function, leaves)
    assert operations(calls) == expected_operations
    expected = results_of(function, [leaf.double() for leaf in leaves])
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted, slack=10)  # Winograd's bound for gradients.
    return results


def strides(tensor):
    return [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


@given(st.data(), st.integers(1, 3), st.booleans(), st.integers(1, 2), st.integers(1, 2))
def test_convolution_has_pytorchs_values_and_strides(data, axes, transposed, groups, stride):
    def tensor(*shape):
        x = data.draw(tensors(shape, torch.float32))
        return x.movedim(1, -1).contiguous().movedim(-1, 1) if data.draw(st.booleans()) else x

    batch, channels, filters, taps = (data.draw(st.integers(1, 3)) for _ in range(4))
    x = tensor(batch, groups * channels, *[data.draw(st.integers(3, 7)) for _ in range(axes)])
    pair = (groups * channels, filters) if transposed else (groups * filters, channels)
    leaves = [x, tensor(*pair, *[taps] * axes), randn(groups * filters)]
    conv = getattr(functional, f"conv{'_transpose' * transposed}{axes}d")

    def layer(*arguments):
        return conv(*arguments, stride=stride, padding=taps // 2, groups=groups)

    results = assert_served(layer, leaves, CONV)
    assert strides(results[0]) == strides(layer(*leaves))


def test_a_transposed_signal_of_one_channel_gets_pytorchs_strides():
    leaves = [randn(2, 9, 1).mT, randn(4, 1, 3)]
    results = assert_served(functional.conv1d, leaves, CONV)
    assert list(map(strides, results)) == list(map(strides, results_of(functional.conv1d, leaves)))


@pytest.mark.parametrize("wanted", [(0,), (1,), (2,), (0, 2)])
@pytest.mark.parametrize("conv", [functional.conv2d, functional.conv_transpose2d])
def test_only_the_needed_gradients(conv, wanted):
    given = [randn(2, 4, 6, 5), randn(4, 4, 3, 3), randn(4)]

    def layer(*leaves):
        arguments = dict(enumerate(given)) | dict(zip(wanted, leaves, strict=True))
        return conv(*(x.to(leaves[0].dtype) for x in arguments.values()))

    directions = {"forward", *("weight_gradient" if i else "data_gradient" for i in wanted)}
    assert_served(layer, [given[i] for i in wanted], {("conv", d) for d in directions})


def test_a_gradient_penalty():
    def penalty(x, weight):
        output = functional.conv2d(x, weight, stride=2, padding=1).tanh()
        return torch.autograd.grad(output.sum(), x, create_graph=True)[0]

    assert_served(penalty, [randn(2, 3, 8, 9), randn(4, 3, 3, 3) / 5], CONV)


@pytest.mark.parametrize("layer", [nn.MultiheadAttention, nn.TransformerEncoderLayer])
def test_attention_inside_pytorchs_modules(layer):
    torch.manual_seed(0)
    module, x = layer(16, 2, batch_first=True).eval(), randn(2, 9, 16)

    def run(module, x):
        return (
            module(x, x, x, need_weights=False)[0] if layer is nn.MultiheadAttention else module(x)
        )

    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode(), enabled() as calls:
            result = run(module, x)
        assert operations(calls) == {("attention", "forward")}
        assert_close(result, run(copy.deepcopy(module).double(), x.double()))


@pytest.mark.parametrize(
    "options",
    [{}, {"is_causal": True, "scale": 0.2}, {"attn_mask": randn(7, 9) > 0}],
    ids=["plain", "causal", "masked"],
)
def test_attention(options):
    def attend(*qkv):
        return functional.scaled_dot_product_attention(*qkv, enable_gqa=True, **options)

    assert_served(attend, [randn(2, 4, 7, 8), randn(2, 2, 9, 8), randn(2, 2, 9, 5)], ATTENTION)


def test_linear_layers_only_when_asked():
    leaves = [randn(3, 5, 7), randn(6, 7), randn(6)]
    assert_served(functional.linear, leaves, set())
    assert_served(functional.linear, leaves, {("matmul", "forward")}, linear=True)
    assert tally["mm", ""] == 2
    with enabled(linear=True):
        scaled = torch.addmm(leaves[2], leaves[0][0], leaves[1].T, alpha=2)
    assert_close(scaled, leaves[2] + 2 * leaves[0][0].double() @ leaves[1].T.double())


def test_autocast_comes_first():
    x = randn(2, 3, 8, 8)
    with torch.autocast("cpu", torch.bfloat16), enabled() as calls:
        functional.scaled_dot_product_attention(functional.conv2d(x, randn(3, 3, 1, 1)), x, x)
    assert [call["dtype"] for call in calls] == ["bf16", "bf16"]


def test_what_is_not_served_goes_to_pytorch_and_the_summary_says_why():
    x, weight = randn(1, 2, 5, 5), randn(3, 2, 3, 3)

    def unserved():
        return [
            functional.conv2d(x.double(), weight.double()),
            functional.conv2d(x[:0], weight),
            functional.conv2d(x.long(), weight.long()),
            functional.scaled_dot_product_attention(*[x.double()] * 3),
        ]

    with enabled() as calls:
        results = unserved()
        functional.conv2d(x, weight)
    assert len(calls) == 1
    assert all(map(torch.equal, results, unserved()))
    assert [" ".join(line.split()) for line in tw.summary().splitlines()] == [
        "operator calls ran in",
        "convolution 1 Tilewave",
        "convolution 1 PyTorch: a tensor is empty",
        "convolution 1 PyTorch: the type is float64",
        "convolution 1 PyTorch: the type is int64",
        "scaled_dot_product_attention 1 PyTorch: the type is float64",
    ]


def test_complex_convolution_is_right():
    x, weight = (torch.complex(randn(*s), randn(*s, seed=1)) for s in ((1, 2, 9), (3, 2, 3)))
    with enabled():
        result = functional.conv1d(x, weight)
    expected = functional.conv1d(x.cdouble(), weight.cdouble())
    assert_close(torch.view_as_real(result), torch.view_as_real(expected))


@pytest.mark.parametrize(
    "call",
    [
        lambda: functional.conv2d(randn(1, 2, 5, 5), randn(3, 4, 3, 3)),
        lambda: functional.conv2d(randn(1, 2, 2, 2), randn(3, 2, 3, 3)),
        lambda: functional.conv2d(randn(1, 2, 5, 5), randn(3, 2, 3, 3).half()),
        lambda: functional.scaled_dot_product_attention(randn(2, 4), randn(2, 5), randn(2, 5)),
        lambda: torch.mm(randn(2, 3), randn(4, 2)),
    ],
)
def test_a_bad_call_raises_pytorchs_error(call):
    with pytest.raises(RuntimeError) as usual:
        call()
    with enabled(linear=True), pytest.raises(RuntimeError) as ours:
        call()
    assert str(ours.value) == str(usual.value)


def test_disable_restores_everything():
    def registrations():
        names = ("convolution", "_convolution", "scaled_dot_product_attention", "addmm")
        tables = [torch._C._dispatch_dump_table(f"aten::{name}") for name in names]
        return (
            tables,
            torch.backends.mha.get_fastpath_enabled(),
            torch.compiler.config.cache_key_tag,
        )

    before, x = registrations(), randn(1, 2, 5, 5).requires_grad_()
    with enabled(linear=True):
        tw.enable()
        assert registrations() != before
        output = functional.conv2d(x, torch.ones(1, 2, 5, 5))
    tw.disable()
    assert registrations() == before
    with tw.trace() as calls:
        output.backward()
    assert calls == []
    assert torch.equal(x.grad, torch.ones_like(x))


def test_a_backward_pass_on_another_thread_keeps_its_options_and_trace():
    weight = randn(8, 8, 3, 3).requires_grad_()
    with enabled(), ThreadPoolExecutor(1) as pool:
        with tw.trace() as calls, tw.options(solver="fft"):
            loss = functional.conv2d(randn(1, 8, 9, 9), weight).sum()
        pool.submit(loss.backward).result()
    assert [call["family"] for call in calls] == ["fft", "fft"]


class Sharded(torch.Tensor):
    """Splits the batch in two, and runs each operator on both halves."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, *halves):
        shape = (sum(map(len, halves)), *halves[0].shape[1:])
        tensor = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=halves[0].dtype)
        tensor.halves = halves
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        def on_half(i):
            return operator(*tree_map_only(cls, lambda x: x.halves[i], args), **kwargs or {})

        first, second = on_half(0), on_half(1)
        if operator is torch.ops.aten.convolution_backward.default:
            return cls(first[0], second[0]), first[1] + second[1], None
        return (
            cls(first, second)
            if isinstance(first, torch.Tensor)
            else tuple(map(cls, first, second))
        )


def test_beneath_a_subclass_that_shards():
    def layers(x, weight):
        y = functional.conv2d(x, weight, padding=1)
        return functional.scaled_dot_product_attention(y, x, x, is_causal=True)

    x, weight = randn(4, 3, 6, 8), (randn(3, 3, 3, 3) / 5).requires_grad_()
    expected = results_of(layers, [x.double(), weight.double()])
    sharded = Sharded(*x.chunk(2)).requires_grad_()
    with enabled() as calls:
        output = layers(sharded, weight)
        arriving = Sharded(*randn(*x.shape).chunk(2))
        of_x, of_weight = torch.autograd.grad(output, (sharded, weight), arriving)
    assert operations(calls) == CONV | ATTENTION
    results = torch.cat(output.halves), torch.cat(of_x.halves), of_weight
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted, slack=10)


def test_a_query_that_sees_no_key_beneath_a_dispatch_mode():
    mask = torch.ones(6, 6, dtype=torch.bool).tril(-1)

    def attend(x):
        with FlopCounterMode(display=False):
            return functional.scaled_dot_product_attention(x, x, x, mask)

    assert_served(attend, [randn(2, 3, 6, 8)], ATTENTION)


def network(x, weight):
    y = functional.conv2d(x, weight, padding=1)
    return functional.scaled_dot_product_attention(y, y, y)


def test_function_transforms_and_forward_mode():
    x, weight = randn(3, 1, 2, 5, 8), randn(2, 2, 3, 3) / 4

    def transformed(x, weight):
        of_weight = torch.func.grad(lambda w, one: network(one, w).square().sum())
        tangent = torch.func.jvp(lambda w: functional.conv2d(x[0], w), (weight,), (weight,))[1]
        return torch.func.vmap(of_weight, (None, 0))(weight, x), tangent

    with enabled():
        results = transformed(x, weight)
    for result, expected in zip(results, transformed(x.double(), weight.double()), strict=True):
        assert_close(result, expected, slack=10)


def test_the_math_kernel_can_still_be_differentiated_twice():
    def penalty(x):
        with sdpa_kernel(SDPBackend.MATH):
            output = functional.scaled_dot_product_attention(x, x, x)
        return torch.autograd.grad(output.square().sum(), x, create_graph=True)[0]

    assert_served(penalty, [randn(1, 2, 5, 8)], set())


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_compiled_models(backend, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    leaves = [randn(2, 4, 6, 8), randn(4, 4, 3, 3) / 6]
    compiled = torch.compile(network, backend=backend, fullgraph=True)

    def run(x, weight):
        return (network if x.dtype is torch.float64 else compiled)(x, weight)

    torch.compiler.reset()
    assert_served(run, leaves, CONV | ATTENTION)
    torch.compiler.reset()
    with tw.trace() as calls:
        results_of(compiled, leaves)
    assert calls == []


def test_traced_and_exported_graphs_hold_only_pytorchs_operators():
    class Network(nn.Module):
        forward = staticmethod(network)

    x, weight = randn(2, 4, 6, 8), randn(4, 4, 3, 3) / 6
    with enabled() as calls:
        traced = torch.jit.trace(network, (x, weight))
        exported = torch.export.export(Network(), (x, weight)).run_decompositions()
        calls.clear()
        assert_close(traced(2 * x, weight), network(2 * x.double(), weight.double()), slack=10)
    assert operations(calls) == {("conv", "forward"), ("attention", "forward")}
    assert "tilewave" not in str(traced.graph.nodes()) + exported.graph_module.code
