"""The xformers distribution, against each mask's formula in float64."""

import copy
import importlib.metadata
import subprocess
import sys

import pytest
import torch

import tilewave as tw
import xformers
from plain_attention import assert_all_close, assert_same_with_gradients, plain_attention
from support import DTYPES, assert_close, randn
from xformers import ops
from xformers.ops import fmha
from xformers.ops.fmha import attn_bias as masks

QUERIES, KEYS, STARTS, PADDING = [3, 1, 4], [5, 2, 7], [1, 9, 12, 20], 8
PAGES, PAGE = torch.tensor([[4, 0, 7], [2, 8, 1], [6, 3, 5]], dtype=torch.int32), 4
OVERLAPPING, SKIPPED = [6, 0, 3, 20], [1, 6, 3]
BLOCKS = masks.BlockDiagonalMask.from_seqlens(QUERIES, KEYS)


def from_starts(starts):
    return [list(range(start, start + n)) for start, n in zip(starts, KEYS, strict=False)]


def paged(starts):
    rows = zip(PAGES.tolist(), from_starts(starts), strict=True)
    return [[pages[t // PAGE] * PAGE + t % PAGE for t in keys] for pages, keys in rows]


# Whether query i sees key j of a sequence that has d more keys than queries.
RULES = {
    "all": lambda i, j, d: True,
    "top": lambda i, j, d: j <= i,
    "bottom": lambda i, j, d: j <= i + d,
    "top 2": lambda i, j, d: i - 2 < j <= i,
    "bottom 2": lambda i, j, d: i + d - 2 < j <= i + d,
    "band": lambda i, j, d: i + d - 2 <= j <= i + d + 1,
}
PACKED, PADDED, GAPPY = from_starts([0, 5, 7]), from_starts([0, 8, 16]), from_starts(STARTS)
WHOLE = [list(range(11))]
padded = (QUERIES, PADDING, KEYS)

# Each mask, its rule, each sequence's keys, and the number of keys in the tensor.
CASES = [
    (masks.LowerTriangularMask(), "top", WHOLE, 11),
    (masks.LowerTriangularFromBottomRightMask(), "bottom", WHOLE, 11),
    (masks.LowerTriangularFromBottomRightMask().make_local_attention(2), "bottom 2", WHOLE, 11),
    (masks.LocalAttentionFromBottomRightMask(2, 1), "band", WHOLE, 11),
    (BLOCKS, "all", PACKED, 14),
    (BLOCKS.make_causal(), "top", PACKED, 14),
    (BLOCKS.make_causal_from_bottomright(), "bottom", PACKED, 14),
    (BLOCKS.make_local_attention(2), "top 2", PACKED, 14),
    (BLOCKS.make_local_attention_from_bottomright(2), "bottom 2", PACKED, 14),
    (masks.BlockDiagonalPaddedKeysMask.from_seqlens(*padded), "all", PADDED, 26),
    (masks.BlockDiagonalCausalWithOffsetPaddedKeysMask.from_seqlens(*padded), "bottom", PADDED, 24),
    (
        masks.BlockDiagonalLocalAttentionPaddedKeysMask.from_seqlens_local(*padded, 2, 1),
        *("band", PADDED, 24),
    ),
    (
        masks.BlockDiagonalCausalLocalAttentionPaddedKeysMask.from_seqlens_local(*padded, 2),
        *("bottom 2", PADDED, 24),
    ),
    (masks.BlockDiagonalGappyKeysMask.from_seqlens(QUERIES, STARTS, KEYS), "all", GAPPY, 20),
    (
        masks.BlockDiagonalCausalWithOffsetGappyKeysMask.from_seqlens(QUERIES, STARTS, KEYS),
        *("bottom", GAPPY, 20),
    ),
]
FORWARD_ONLY = [
    (
        masks.BlockDiagonalCausalWithOffsetGappyKeysMask.from_seqlens(QUERIES, OVERLAPPING, KEYS),
        *("bottom", from_starts(OVERLAPPING), 20),
    ),
    (
        masks.PagedBlockDiagonalPaddedKeysMask.from_seqlens(QUERIES, KEYS, PAGES, PAGE),
        *("all", paged([0, 0, 0]), 36),
    ),
    (
        masks.BlockDiagonalPaddedKeysMask.from_seqlens(*padded).make_paged(
            PAGES, PAGE, masks.PagedBlockDiagonalCausalWithOffsetPaddedKeysMask
        ),
        *("bottom", paged([0, 0, 0]), 36),
    ),
    (
        masks.PagedBlockDiagonalGappyKeysMask.from_seqlens(QUERIES, SKIPPED, KEYS, PAGES, PAGE),
        *("all", paged(SKIPPED), 36),
    ),
    (
        masks.BlockDiagonalGappyKeysMask.from_seqlens(QUERIES, [1, 18, 27, 36], KEYS).make_paged(
            PAGES, PAGE, 12, masks.PagedBlockDiagonalCausalWithOffsetGappyKeysMask
        ),
        *("bottom", paged(SKIPPED), 36),
    ),
]


def each(cases):
    names = [type(case[0]).__name__ for case in cases]
    return pytest.mark.parametrize(("mask", "rule", "sequences", "keys"), cases, ids=names)


def by_formula(rule, sequences, keys):
    bias, row = torch.full((8, keys), -torch.inf), 0
    for queries, places in zip(QUERIES if len(sequences) > 1 else [8], sequences, strict=True):
        for i in range(queries):
            seen = [at for j, at in enumerate(places) if RULES[rule](i, j, len(places) - queries)]
            bias[row + i, seen] = 0
        row += queries
    return bias


def inputs(keys):
    return [randn(1, 8, 2, 16), randn(1, keys, 2, 16), randn(1, keys, 2, 12)]


@pytest.mark.operation
@each(CASES + FORWARD_ONLY)
def test_each_mask_is_native(mask, rule, sequences, keys, monkeypatch):
    bias, (q, k, v) = by_formula(rule, sequences, keys), inputs(keys)
    assert torch.equal(mask.materialize((2, 8, keys)), bias.expand(2, -1, -1))
    expected = plain_attention(q, k, v, bias=bias)

    monkeypatch.setattr(type(mask), "materialize", None)
    unused = sorted(set(range(keys)).difference(*sequences))
    k[:, unused] = v[:, unused] = torch.nan
    results = ops.memory_efficient_attention_forward_requires_grad(q, k, v, mask.to("cpu"))
    assert_all_close(results, expected, torch.float32)


@each(CASES)
def test_each_masks_gradients_with_and_without_autograd(mask, rule, sequences, keys):
    bias, leaves = by_formula(rule, sequences, keys), inputs(keys)
    assert_same_with_gradients(
        lambda *qkv: [ops.memory_efficient_attention(*qkv, mask)],
        lambda *qkv: plain_attention(*qkv, bias=bias)[:1],
        leaves,
    )
    output, lse = ops.memory_efficient_attention_forward_requires_grad(*leaves, mask)
    arriving = randn(*output.shape)
    found = ops.memory_efficient_attention_backward(arriving, output, lse, *leaves, mask)
    leaves = [leaf.double().requires_grad_() for leaf in leaves]
    expected = torch.autograd.grad(
        plain_attention(*leaves, bias=bias)[0], leaves, arriving.double()
    )
    assert_all_close(found, expected, torch.float32, slack=2)


def flat(x):
    return x.reshape(*x.shape[:2], -1, x.shape[-1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("heads", [(), (3,), (2, 3)])
@pytest.mark.parametrize("causal", [False, True])
def test_each_layout_with_a_tensor_bias(dtype, heads, causal):
    shapes = [(2, 5, *heads, 8), (2, 7, *heads, 8), (2, 7, *heads, 4), (2, *heads, 5, 7)]

    def ours(q, k, v, bias):
        mask = ops.LowerTriangularMask().add_bias(bias) if causal else bias
        output, lse = fmha.memory_efficient_attention_partial(q, k, v, mask, scale=0.3)
        assert (output.dtype, lse.shape) == (torch.float32, (2, *(heads or (1,)), 5))
        return [output.to(dtype)]

    def theirs(q, k, v, bias):
        options = {"bias": bias.reshape(2, -1, 5, 7), "causal": causal, "align": "top_left"}
        output, _ = plain_attention(flat(q), flat(k), flat(v), scale=0.3, **options)
        return [output.reshape(2, 5, *heads, 4)]

    assert_same_with_gradients(ours, theirs, [randn(*shape, dtype=dtype) for shape in shapes])


def test_expanded_keys_are_read_once_and_have_a_gradient_for_each_head(tmp_path):
    q, k = randn(2, 5, 2, 3, 8), randn(2, 7, 2, 1, 8).expand(-1, -1, -1, 3, -1)
    with tw.options(log_problems=tmp_path / "log"):
        output = ops.memory_efficient_attention(q, k, k)
    assert "kv=2x7x2x8" in (tmp_path / "log").read_text()
    assert_close(flat(output), plain_attention(flat(q), flat(k), flat(k))[0])
    assert_same_with_gradients(
        lambda q, k: [flat(ops.memory_efficient_attention(q, k, k))],
        lambda q, k: plain_attention(flat(q), flat(k), flat(k))[:1],
        [q, k],
    )


@pytest.mark.parametrize("heads", [(), (3,), (2, 3)])
@pytest.mark.parametrize("gather", [list, torch.stack])
def test_parts_merge_and_take_their_share_of_the_gradient(heads, gather):
    q, k, v = (randn(2, n, *heads, 8, seed=n).requires_grad_() for n in (5, 9, 9))
    parts = list(zip(k.split([4, 0, 5], 1), v.split([4, 0, 5], 1), strict=True))
    found = [fmha.memory_efficient_attention_partial(q, *part) for part in parts]
    output, lse = fmha.merge_attentions(*(gather(list(x)) for x in zip(*found, strict=True)))
    expected = ops.memory_efficient_attention_forward_requires_grad(q, k, v)
    assert_all_close([output, lse], expected, torch.float32)

    arriving = randn(*output.shape)
    shares = [ops.memory_efficient_attention_backward(arriving, output, lse, q, *p) for p in parts]
    of_q, of_k, of_v = zip(*shares, strict=True)
    whole = torch.autograd.grad(ops.memory_efficient_attention(q, k, v), (q, k, v), arriving)
    assert_all_close([sum(of_q), torch.cat(of_k, 1), torch.cat(of_v, 1)], whole, torch.float32, 2)


def test_as_dinov2_packs_crops():
    crops = [randn(2, 5, 3, 2, 8), randn(3, 4, 3, 2, 8)]
    mask, packed = fmha.BlockDiagonalMask.from_tensor_list(crops)
    outputs = mask.split(ops.memory_efficient_attention(*ops.unbind(packed, 2), attn_bias=mask))
    for output, crop in zip(outputs, crops, strict=True):
        assert_close(output, plain_attention(*crop.unbind(2))[0])
    assert torch.equal(ops.stack_or_none(packed.unbind(2), 2), packed)
    assert ops.stack_or_none([packed, packed.clone()], 0) is None

    mask, q, k, v = fmha.BlockDiagonalMask.from_tensor_lists_qkv(crops, [x[:, :2] for x in crops])
    assert (q.shape[1], mask.split_kv(k)[1].shape[:2], v) == (22, (3, 2), None)


def test_as_comfyui_slices_its_bias_from_a_buffer():
    q, buffer = randn(2, 5, 3, 8).half(), torch.full((2, 1, 5, 8), torch.nan).half()
    bias = buffer[..., :5].copy_(randn(5, 5)).expand(-1, 3, -1, -1)
    assert xformers._has_cpp_library
    output = ops.memory_efficient_attention(q, q, q, attn_bias=bias)
    assert_close(output, plain_attention(q, q, q, bias=bias)[0])


def test_as_unsloth_replaces_a_masks_sequences():
    importlib.import_module("xformers._cpp_lib")._register_extensions()
    mask = copy.copy(masks.BlockDiagonalCausalMask.from_seqlens([8]))
    mask.q_seqinfo, mask.k_seqinfo = BLOCKS.q_seqinfo, BLOCKS.k_seqinfo
    expected = plain_attention(*inputs(14), bias=by_formula("top", PACKED, 14))[0]
    assert_close(ops.memory_efficient_attention(*inputs(14), mask), expected)


def test_a_decoding_loop_may_lengthen_keys_in_place():
    mask = masks.BlockDiagonalPaddedKeysMask.from_seqlens(QUERIES, PADDING, [1, 1, 1])
    mask.k_seqinfo.seqlen.copy_(torch.tensor(KEYS))
    expected = plain_attention(*inputs(24), bias=by_formula("all", PADDED, 24))[0]
    assert_close(ops.memory_efficient_attention(*inputs(24), mask), expected)


def test_every_op_and_autocast_change_nothing():
    from xformers.ops.fmha.ck_splitk import FwOp

    q = randn(1, 2, 40)
    names = ("CutlassOp", "FlashAttentionOp", "CutlassFwdFlashBwOp", "CkOp", "SplitKCkOp")
    for op in [*(getattr(ops, f"MemoryEfficientAttention{name}") for name in names), (FwOp, None)]:
        assert q.dtype in op[0].SUPPORTED_DTYPES
        with torch.autocast("cpu"):
            output = ops.memory_efficient_attention(q, q, q, op=op)
        assert torch.equal(output, ops.memory_efficient_attention_forward(q, q, q, op=op[0]))


def test_a_packed_call_compiles_whole():
    attend = torch.compile(ops.memory_efficient_attention, backend="eager", fullgraph=True)
    expected = plain_attention(*inputs(14), bias=by_formula("top", PACKED, 14))[0]
    assert_close(attend(*inputs(14), BLOCKS.make_causal()), expected)


Q = randn(2, 8, 2, 16)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.memory_efficient_attention(Q, Q[0], Q), ValueError, "key"),
        (lambda: ops.memory_efficient_attention(Q, Q, Q.half()), ValueError, "value"),
        (lambda: ops.memory_efficient_attention(Q, Q, Q, BLOCKS), ValueError, "batch is 2"),
        (lambda: ops.memory_efficient_attention(Q, Q, Q, randn(3, 3)), ValueError, "bias"),
        (lambda: ops.memory_efficient_attention(*[Q.double()] * 3), NotImplementedError, "float64"),
        (lambda: ops.memory_efficient_attention(Q, Q, Q, "causal"), NotImplementedError, "str"),
        (lambda: fmha.memory_efficient_attention_partial(Q, Q, Q, p=0.1), NotImplementedError, "p"),
        (lambda: BLOCKS.from_seqlens([1, 2], [3]), ValueError, "kv_seqlen"),
        (lambda: BLOCKS.from_seqlens([3], [2]).make_causal_from_bottomright(), ValueError, "fewer"),
        (lambda: BLOCKS.from_seqlens([4], [2]).make_local_attention(2), ValueError, "no key"),
        (lambda: BLOCKS.make_local_attention(0), ValueError, "positive"),
        (
            lambda: masks.BlockDiagonalPaddedKeysMask.from_seqlens([1], 2, [3]),
            ValueError,
            "padding",
        ),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_block_with_stochastic_depth_as_dinov2_has_it():
    class Mlp(ops.SwiGLU):
        def __init__(self, features):
            super().__init__(in_features=features, hidden_features=24, out_features=features)

    mlp, gamma, index = Mlp(16), randn(16).requires_grad_(), torch.tensor([2, 0])
    x = randn(3, 5, 16).requires_grad_()
    residual = mlp(ops.index_select_cat([x.flatten(1)], [index]).view(1, -1, 16))
    result = ops.scaled_index_add(x * 1, index, residual.view(2, 5, 16), scaling=gamma, alpha=1.5)
    gate, values = mlp.w12(x[index]).chunk(2, -1)
    expected = x.index_add(
        0, index, gamma * mlp.w3(torch.nn.functional.silu(gate) * values), alpha=1.5
    )
    leaves = x, gamma, *mlp.parameters()
    found = [(y, *torch.autograd.grad(y.square().sum(), leaves)) for y in (result, expected)]
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_sparsity_and_packed_swiglu_by_their_own_modules():
    x, w12, w3 = randn(4, 32), randn(2, 8, 32), randn(5, 8)
    sparse = ops.sparsify24(
        w12[0], gradient=ops.sp24.GRADIENT_STE, backend=ops.sp24.BACKEND_CUSPARSELT
    )
    assert_close(sparse @ x.T, sparse._sp24_to_dense().double() @ x.double().T)
    packed = ops.swiglu_op.swiglu_packed(x, w12, None, w3, None, op=ops.SwiGLUPackedFusedOp)
    assert torch.equal(packed, ops.swiglu(x, w12[0], None, w12[1], None, w3, None))


def test_info_and_metadata():
    assert importlib.metadata.version("xformers") == xformers.__version__ == "0.0.33+tilewave"
    printed = subprocess.check_output([sys.executable, "-m", "xformers.info"], text=True)
    assert printed.startswith("xFormers 0.0.33+tilewave\nThis is Tilewave")
