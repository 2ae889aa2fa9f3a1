"""The functions under autocast, inference mode, checkpointing, workers and tracers."""

import pytest
import torch
from torch.nn import functional
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import tilewave as tw
from support import assert_close, python, randn
from tilewave import ops

OFFSETS = torch.tensor([0, 3, 3, 9], dtype=torch.int32)


def merged_halves(q, k, v):
    halves = zip(k.chunk(2, 1), v.chunk(2, 1), strict=True)
    outs, lses = zip(*[tw.attention(q, *half, return_lse=True) for half in halves], strict=True)
    return tw.merge_attention(outs, lses)[0]


# Each function, and its arguments' shapes. Axis 0 of the first may have any size.
CALLS = {
    "conv1d": (
        lambda x, w: tw.conv1d(x, w, padding="same", groups=2, activation="silu"),
        [(2, 4, 9), (6, 2, 4)],
    ),
    "conv2d": (
        lambda x, w, b, r: tw.conv2d(x.mT, w, b, 2, (1, (0, 2)), residual=r, activation="relu"),
        [(2, 4, 7, 8), (5, 4, 3, 3), (5,), (5, 1, 1)],
    ),
    "conv_transpose3d": (
        lambda x, w, b: tw.conv_transpose3d(x.movedim(-1, 1), w, b, 2, 1, 1, groups=2),
        [(2, 3, 4, 5, 4), (4, 3, 3, 2, 3), (6,)],
    ),
    "linear": (tw.linear, [(2, 5, 7), (6, 7), (6,)]),
    "matmul": (tw.matmul, [(2, 1, 5, 7), (3, 7, 4)]),
    "attention": (
        lambda x, b, s: tw.attention(
            x, x[:, :, :2], x[:, :, 2:], bias=b, sink_logits=s, window=(4, 1), softcap=5.0
        ),
        [(2, 9, 4, 8), (9, 9), (4,)],
    ),
    "dropout": (lambda x: tw.attention(x, x, x, dropout_p=0.3, seed=5), [(2, 9, 4, 8)]),
    "varlen": (
        lambda x, y: tw.attention_varlen(y, y, y + x.sum(), OFFSETS, OFFSETS, causal=True),
        [(2,), (9, 2, 8)],
    ),
    "sdpa": (
        lambda x, k: tw.scaled_dot_product_attention(x.transpose(1, 2), k, k, is_causal=True),
        [(2, 9, 4, 8), (1, 11, 8)],
    ),
    "merge": (lambda x: merged_halves(x, x, x), [(2, 10, 2, 8)]),
}
each_call = pytest.mark.parametrize("name", CALLS)


def arguments(name, batch=2):
    first, *others = CALLS[name][1]
    shapes = [(batch, *first[1:]), *others]
    return [randn(*shape, seed=i).requires_grad_() for i, shape in enumerate(shapes)]


def with_gradients(function, leaves):
    output = function(*leaves)
    return output, *torch.autograd.grad(output, leaves, randn(*output.shape).to(output.dtype))


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert result.dtype == wanted.dtype
        assert_close(result, wanted.double())


@each_call
def test_autocast_lowers_the_type_and_gradients_keep_theirs(name):
    leaves = arguments(name)
    with torch.autocast("cpu", torch.bfloat16), tw.trace() as calls:
        output, *gradients = with_gradients(CALLS[name][0], leaves)
    assert output.dtype == torch.bfloat16
    assert {call["dtype"] for call in calls} == {"bf16"}
    assert [gradient.dtype for gradient in gradients] == [torch.float32] * len(leaves)
    # Rounding the inputs, and then each step's result, costs a few times one step's bound.
    assert_close(output, CALLS[name][0](*leaves).double(), slack=3)


@each_call
def test_inference_mode(name):
    expected = CALLS[name][0](*arguments(name))
    with torch.inference_mode():
        assert_same([CALLS[name][0](*arguments(name))], [expected])


@pytest.mark.parametrize("name", [name for name, call in CALLS.items() if len(call[1]) > 1])
def test_a_subclass_is_seen_in_any_argument(name):
    function, tensors = CALLS[name][0], [leaf.detach() for leaf in arguments(name)]
    for i, tensor in enumerate(tensors):
        before, after = tensors[:i], tensors[i + 1 :]
        pair = function(*before, TwoTensor(tensor, 2 * tensor), *after)
        assert_same([pair.a, pair.b], [function(*before, k * tensor, *after) for k in (1, 2)])


@each_call
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(name, reentrant):
    function, leaves = CALLS[name][0], arguments(name)
    output = checkpoint(function, *leaves, use_reentrant=reentrant)
    output.backward(randn(*output.shape))
    assert_same([output, *(leaf.grad for leaf in leaves)], with_gradients(function, leaves))


def test_checkpointing_draws_the_same_dropout_again():
    def dropped(x):
        return tw.attention(x, x, x, dropout_p=0.5)

    found = []
    for function in (dropped, lambda x: checkpoint(dropped, x, use_reentrant=False)):
        torch.manual_seed(1)
        found.append(with_gradients(function, arguments("dropout")))
    assert_same(*found)


def test_data_loader_workers():
    weight = randn(64, 3, 3, 3)
    images = [randn(3, 64, 64, seed=i) for i in range(4)]
    expected = functional.conv2d(torch.stack(images).double(), weight.double())
    assert_close(tw.conv2d(torch.stack(images), weight), expected)  # Starts the parent's threads.
    loader = DataLoader(
        images, num_workers=2, timeout=60, collate_fn=lambda one: tw.conv2d(one[0], weight)
    )
    assert_close(torch.stack(list(loader)), expected)


@each_call
def test_one_compiled_graph_serves_every_batch(name):
    function = CALLS[name][0]
    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    for batch in (13, 17):
        leaves = arguments(name, batch)
        torch._dynamo.mark_dynamic(leaves[0], 0)
        stance = "default" if batch == 13 else "fail_on_recompile"
        with torch.compiler.set_stance(stance), tw.trace() as calls:
            results = with_gradients(compiled, leaves)
        assert {call["direction"] for call in calls} > {"forward"}
        assert_same(results, with_gradients(function, leaves))


@pytest.mark.full
def test_inductor_accepts_every_layout(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    groups = [arguments(name) for name in CALLS]

    def everything(*_):
        outputs = [call[0](*leaves) for call, leaves in zip(CALLS.values(), groups, strict=True)]
        return torch.cat([output.flatten() for output in outputs])

    leaves = [leaf for group in groups for leaf in group]
    compiled = torch.compile(everything, fullgraph=True)
    assert_same(with_gradients(compiled, leaves), with_gradients(everything, leaves))


def test_a_compiled_decoding_step_writes_its_cache():
    table, lengths = torch.tensor([[2, 0], [1, 3]]), torch.tensor([3, 5])

    def step(x, pages):
        rotary = {"rotary_cos": angles, "rotary_sin": angles}
        q = tw.append_kv(x, x, *pages, table, lengths, q=x, **rotary)
        return tw.attention_paged(q, *pages, table, lengths + 1), *pages

    angles = randn(8, 4)
    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    x, pages = randn(2, 1, 2, 8), [randn(4, 4, 2, 8, seed=seed) for seed in range(4)]
    expected = step(x, [page.clone() for page in pages[:2]])
    assert_same((compiled(x, pages[:2])[0], *pages[:2]), expected)


def test_compiling_is_the_first_use_of_the_package():
    program = """
import tilewave as tw, torch
double = torch.compile(lambda x: tw.conv1d(x, x) * 2, backend="eager", fullgraph=True)
print(double(torch.ones(1, 1, 3)).item())"""
    assert python(program) == "6.0"


def test_a_jit_trace_holds_the_operator():
    weight = randn(4, 3, 3, 3)
    traced = torch.jit.trace(lambda x: tw.conv2d(x, weight), randn(1, 3, 5, 5))
    x = randn(2, 3, 7, 6)
    assert_close(traced(x), functional.conv2d(x.double(), weight.double()))


class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "tilewave":
            self.calls[operator] = args
        return operator(*args, **kwargs or {})


@each_call
def test_opcheck(name, monkeypatch):
    monkeypatch.setattr(torch.jit, "is_tracing", lambda: True)  # So that calls go by operator.
    with Recorder() as recorder:
        with_gradients(CALLS[name][0], arguments(name))
    monkeypatch.undo()
    assert recorder.calls
    for operator, args in recorder.calls.items():
        if "backward" in operator.name():
            args = [a.detach() if isinstance(a, torch.Tensor) else a for a in args]
        torch.library.opcheck(operator, tuple(args))


def test_opcheck_of_the_cache_and_of_pytorchs_form():
    x, pages = randn(2, 1, 2, 8), [randn(2, 4, 2, 8, seed=seed) for seed in range(2)]
    args = (x, x, *pages, torch.tensor([1, 3]), *[None] * 7, False)
    torch.library.opcheck(ops.attention.append_kv, args)
    q = randn(2, 3, 5, 8).requires_grad_()
    args = (q, q, q, None, 0.0, True, None, False)
    torch.library.opcheck(ops.attention.scaled_dot_product_attention, args)
