import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tilewave as tw
from plain_attention import assert_all_close, attention_options, plain_attention
from support import DTYPES, assert_close, randn

pytestmark = pytest.mark.operation


def empty_cache(sequences, room, page_size, *head, dtype=torch.float32):
    each = -(-room // page_size)
    table = torch.randperm(sequences * each, generator=torch.Generator().manual_seed(0))
    pages = torch.full((2, sequences * each, page_size, *head), torch.nan, dtype=dtype)
    return pages[0], pages[1], table.view(sequences, each).int()


def offsets_of(counts):
    return torch.tensor([0, *itertools.accumulate(counts)])


@given(
    st.data(),
    st.sampled_from(DTYPES),
    st.integers(1, 40),
    st.lists(
        st.tuples(st.integers(0, 90), st.sampled_from([0, 1, 1, 3, 37])), min_size=1, max_size=4
    ),
)
def test_a_batch_that_mixes_prefill_and_decode(data, dtype, page_size, lengths):
    options = data.draw(attention_options(4))
    old, new = zip(*lengths, strict=True)
    cache = empty_cache(len(old), 127, page_size, 2, 24, dtype=dtype)
    kv = [randn(2, a + b, 2, 24, dtype=dtype, seed=i) for i, (a, b) in enumerate(lengths)]
    held = torch.zeros(len(old), dtype=torch.int32)
    for part, counts in enumerate((old, new)):
        tokens = torch.cat(
            [x.split(sizes, 1)[part] for x, sizes in zip(kv, lengths, strict=True)], 1
        )
        tw.append_kv(*tokens, *cache, held, cu_seqlens=offsets_of(counts))
        held += torch.tensor(counts)

    q = randn(sum(new), 4, 24, dtype=dtype)
    output, lse = tw.attention_paged(
        q, *cache, held, cu_seqlens_q=offsets_of(new), return_lse=True, **options
    )
    parts = [
        plain_attention(rows[None], *x[:, None], **options)
        for rows, x in zip(q.split(new), kv, strict=True)
    ]
    assert_all_close([output], [torch.cat([out[0] for out, _ in parts])], dtype)
    assert_all_close([lse], [torch.cat([each[0] for _, each in parts], 1)], dtype)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_rotary_embedding_multiplies_pairs_by_a_complex_turn(interleaved, dtype):
    angles = torch.outer(torch.arange(30.0), 100 ** -torch.linspace(0, 1, 8)).double()
    q, k, v = (randn(2, 5, heads, 20, dtype=dtype, seed=i) for i, heads in enumerate((4, 2, 2)))
    held = torch.tensor([3, 21])
    positions = held[:, None] + torch.arange(5)

    def turned(x):
        x = x.double().clone()
        halves = (x[..., 0:16:2], x[..., 1:16:2]) if interleaved else (x[..., :8], x[..., 8:16])
        pairs = torch.complex(*halves) * torch.exp(1j * angles[positions])[:, :, None]
        halves[0][:], halves[1][:] = pairs.real, pairs.imag
        return x

    keys, values = torch.zeros(2, 2, 30, 2, 20, dtype=dtype)
    rotary = {"rotary_cos": angles.cos().float(), "rotary_sin": angles.sin().float()}
    found = tw.append_kv(
        k, v, keys, values, None, held, q=q, rotary_interleaved=interleaved, **rotary
    )
    places = torch.arange(2)[:, None], positions
    assert_close(found, turned(q))
    assert_close(keys[places], turned(k))
    assert torch.equal(values[places], v)
    assert values.count_nonzero() == v.count_nonzero()
    assert held.tolist() == [3, 21]


def test_numpy_arrays_are_written_in_place():
    k = randn(1, 3, 1, 8).numpy()
    keys, values, table = (x.numpy() for x in empty_cache(1, 4, 2, 1, 8))
    held = torch.zeros(1, dtype=torch.int64).numpy()
    assert tw.append_kv(k, k, keys, values, table, held) is None
    output = tw.attention_paged(k, keys, values, table, held + 3)
    assert_close(torch.from_numpy(output), plain_attention(*[torch.from_numpy(k)] * 3)[0])
    keys.flags.writeable = False
    with pytest.raises(ValueError, match="k_pages: must be writable"):
        tw.append_kv(k, k, keys, values, table, held)


def test_pages_that_have_left_the_window_may_be_given_back():
    q, k = randn(1, 1, 2, 16), randn(1, 40, 2, 16)
    pages, table = k.view(10, 4, 2, 16), torch.arange(10)[None]
    table[0, 1:7] = -1
    options = {"window": (11, 0), "sink_tokens": 4}
    output = tw.attention_paged(q, pages, pages, table, torch.tensor([40]), **options)
    assert_close(output, plain_attention(q, k, k, **options)[0])


@pytest.mark.parametrize(
    ("page", "length", "message"),
    [
        (4, 5, r"block_table: entry \[1, 1\] is page 4"),
        (-1, 5, r"block_table: entry \[1, 1\] is page -1"),
        (3, 9, "kv_lengths: entry 1 is 9"),
        (3, -2, "kv_lengths: entry 1 is -2"),
    ],
)
def test_bad_pages_and_lengths_are_named_and_change_nothing(page, length, message):
    x, cache = randn(2, 1, 1, 8), torch.zeros(2, 4, 4, 1, 8)
    places = torch.tensor([[0, 1], [2, page]]), torch.tensor([1, length])
    with pytest.raises(ValueError, match=message):
        tw.attention_paged(x, *cache, *places)
    with pytest.raises(ValueError, match=message):
        tw.append_kv(x, x, *cache, *places)
    assert not cache.any()


def test_what_paged_attention_does_not_take_is_named():
    q, cache = randn(1, 1, 1, 8), (*empty_cache(1, 4, 2, 1, 8), torch.tensor([0]))
    with pytest.raises(TypeError, match="windows: is not an option"):
        tw.attention_paged(q, *cache, windows=(1, 1))
    with pytest.raises(TypeError, match="block_table: is NoneType"):
        tw.attention_paged(q, *cache[:2], None, cache[3])
    with pytest.raises(NotImplementedError, match="q: requires a gradient"):
        tw.attention_paged(q.requires_grad_(), *cache)
