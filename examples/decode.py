"""Teaches a tiny language model three lines, and then decodes them from a paged cache.

The model has grouped heads, rotary embedding, a sliding window and both kinds of sink. Pages that
leave the window go back to the pool, so each sequence holds only a few.

usage: ./dev run python examples/decode.py
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import tilewave as tw

LINES = [
    "Keys and values wait in pages, and a table says which page comes next.",
    "A window forgets old tokens, but the first four stay in sight as sinks.",
    "One call serves every sequence, whether it reads a prompt or writes on.",
]
HEADS, KV_HEADS, WIDTH, LAYERS = 4, 2, 16, 2
WINDOW, SINK_TOKENS, PAGE_SIZE, POSITIONS = 16, 4, 4, 80
MASK: dict[str, Any] = {"window": (WINDOW - 1, 0), "sink_tokens": SINK_TOKENS}
ANGLES = torch.outer(torch.arange(POSITIONS), 1000 ** -torch.linspace(0, 1, WIDTH // 2))

Attend = Callable[[int, Tensor, Tensor, Tensor, Tensor], Tensor]


def pack(sequences: list[bytes]) -> tuple[Tensor, Tensor]:
    offsets = [0, *itertools.accumulate(map(len, sequences))]
    return torch.tensor(list(b"".join(sequences))), torch.tensor(offsets)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        size, projected = HEADS * WIDTH, (HEADS + 2 * KV_HEADS) * WIDTH
        self.embed, self.predict = nn.Embedding(256, size), nn.Linear(size, 256)
        self.project = nn.ModuleList(nn.Linear(size, projected) for _ in range(LAYERS))
        self.mix = nn.ModuleList(nn.Linear(size, size) for _ in range(LAYERS))
        self.sink_logits = nn.Parameter(torch.zeros(LAYERS, HEADS))

    def forward(self, tokens: Tensor, attend: Attend) -> Any:
        x = self.embed(tokens)
        for layer in range(LAYERS):
            heads = self.project[layer](x).view(len(tokens), -1, WIDTH)
            q, k, v = heads.split([HEADS, KV_HEADS, KV_HEADS], dim=1)
            x = (
                x
                + self.mix[layer](attend(layer, q, k, v, self.sink_logits[layer]).flatten(1)).relu()
            )
        return self.predict(x)


def train() -> Model:
    tokens, offsets = pack([line.encode() for line in LINES])
    following, _ = pack([(line[1:] + "\n").encode() for line in LINES])
    angles = torch.cat([ANGLES[: len(line), None] for line in LINES])

    def rotate(x: Tensor) -> Tensor:
        turned = torch.complex(*x.chunk(2, dim=-1)) * torch.exp(1j * angles)
        return torch.cat([turned.real, turned.imag], dim=-1)

    def attend(_: int, q: Tensor, k: Tensor, v: Tensor, sinks: Tensor) -> Any:
        packed = rotate(q), rotate(k), v, offsets, offsets
        return tw.attention_varlen(*packed, sink_logits=sinks, **MASK)

    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(150):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(tokens, attend), following))
        optimizer.step()
    return model


class Cache:
    def __init__(self, sequences: int, pages: int) -> None:
        self.pages = torch.empty(LAYERS, 2, pages, PAGE_SIZE, KV_HEADS, WIDTH)
        self.table = torch.full((sequences, POSITIONS // PAGE_SIZE), -1)
        self.lengths = torch.zeros(sequences, dtype=torch.int64)
        self.free = list(range(pages))

    def make_room(self, counts: Tensor) -> None:
        """Gives a page to each entry of the table that the new tokens see, and frees the rest."""
        first_keys = torch.arange(0, POSITIONS, PAGE_SIZE)
        in_window = first_keys + PAGE_SIZE > self.lengths[:, None] - WINDOW + 1
        needed = (in_window | (first_keys < SINK_TOKENS)) & (
            first_keys < (self.lengths + counts)[:, None]
        )
        self.free += self.table[~needed & (self.table >= 0)].tolist()
        self.table[~needed] = -1
        for sequence, entry in (needed & (self.table < 0)).nonzero():
            self.table[sequence, entry] = self.free.pop()

    def attend(self, offsets: Tensor, layer: int, q: Any, k: Any, v: Any, sinks: Tensor) -> Any:
        cache = self.pages[layer, 0], self.pages[layer, 1], self.table
        rotary: dict[str, Any] = {"rotary_cos": ANGLES.cos(), "rotary_sin": ANGLES.sin()}
        q = tw.append_kv(k, v, *cache, self.lengths, cu_seqlens=offsets, q=q, **rotary)
        lengths = self.lengths + offsets.diff()
        return tw.attention_paged(
            q, *cache, lengths, cu_seqlens_q=offsets, sink_logits=sinks, **MASK
        )


def decode(model: Model, prompts: list[str]) -> list[str]:
    cache = Cache(len(prompts), pages=6 * len(prompts))
    texts = [prompt.encode() for prompt in prompts]
    for step in range(POSITIONS - max(map(len, texts))):
        # Prompt n arrives at step n, so its prefill shares a batch with the others' decoding.
        fresh = [
            text[int(cache.lengths[n]) :] if n <= step and not text.endswith(b"\n") else b""
            for n, text in enumerate(texts)
        ]
        if not any(fresh):
            break
        tokens, offsets = pack(fresh)
        cache.make_room(offsets.diff())
        logits = model(tokens, partial(cache.attend, offsets))
        cache.lengths += offsets.diff()
        for n, end in enumerate(offsets[1:]):
            if fresh[n]:
                texts[n] += bytes([logits[end - 1].argmax()])
    return [text.decode(errors="replace").strip() for text in texts]


if __name__ == "__main__":
    torch.manual_seed(0)
    trained = train()
    with torch.no_grad():
        print("\n".join(decode(trained, ["Keys", "A wi", "One call"])))
