"""Ring attention's two passes. Each block is a call of the one-device kernel, and its result joins
the others in fp32, in an order that depends only on the shapes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from .. import _attention_problem as passes
from .._arrays import new_array
from .._state import resumed, snapshot
from ._blocks import Block
from ._ranks import Ranks, Transfer
from ._ring import Spans, Step, buffers, circulate, views

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Ring:
    ranks: Ranks
    rounds: list[slice]
    steps: list[Step]
    options: passes.Options  # Without the mask.
    diagonal: int
    constants: Arrays  # Of alibi_slopes as [B, H], kv_lengths and seed.

    def call_for(
        self, block: Block, heads: slice, q: Any, kv: Spans, bias: Any
    ) -> tuple[Arrays, passes.Options]:
        """`heads` are the queries'."""
        k, v = kv.at(block.columns)
        arrays = {"q": q[:, block.rows, heads], "k": k, "v": v}
        left, right = (None if side is None else (side,) for side in block.window)
        options = self.options._replace(window_left=left, window_right=right)
        if bias is not None:
            arrays["bias"] = bias_part(bias, block, heads)
        if "alibi_slopes" in self.constants:
            arrays["bias_by_distance"] = self._alibi(block, heads)
        if "kv_lengths" in self.constants:
            lengths = self.constants["kv_lengths"]
            arrays["kv_lengths"] = (lengths - block.keys.start).clamp(0, len(block.keys))
        if "seed" in self.constants:  # Or every block would drop the same weights.
            corner = (block.queries.start, block.keys.start, heads.start)
            arrays["seed"] = self.constants["seed"] ^ hash(corner)
        return arrays, options

    def _alibi(self, block: Block, heads: slice) -> Any:
        """The kernel's own would measure from the block's diagonal, not the sequence's."""
        slopes, keys = self.constants["alibi_slopes"][:, heads, None, None], len(block.keys)
        distances = torch.arange(1 - keys, len(block.queries), device=slopes.device)
        distances += block.queries.start + self.diagonal - block.keys.start
        return (-slopes.float() * distances.abs()).contiguous()[..., keys - 1 : keys]


def bias_part(bias: Any, block: Block, heads: slice) -> Any:
    cuts = (slice(None), heads, block.rows, slice(block.keys.start, block.keys.stop))
    return bias[
        tuple(cut if size > 1 else slice(None) for cut, size in zip(cuts, bias.shape, strict=True))
    ]


def _query_heads(heads: slice, q: Any, k: Any) -> slice:
    sharing = q.shape[2] // k.shape[2]
    return slice(heads.start * sharing, heads.stop * sharing)


def _merge(total: Any, total_lse: Any, out: Any, lse: Any) -> None:
    """In place, which merge_attention cannot do. Where neither has seen a key, nothing changes."""
    share = torch.sigmoid(lse - total_lse).nan_to_num_(0)
    total.lerp_(out.float(), share.transpose(1, 2)[..., None])
    total_lse.copy_(torch.logaddexp(total_lse, lse))


def _zeros(like: Any, sizes: Any = None) -> Any:
    return new_array(like, sizes or like.shape).zero_()


def _wide_zeros(tensor: Any) -> Any:
    """Where to sum what ends up in `tensor`, which is zero."""
    return (
        tensor if tensor.dtype == torch.float32 else torch.zeros_like(tensor, dtype=torch.float32)
    )


def _backward_for_one_key(arrays: Arrays, options: passes.Options) -> list[Any]:
    """The kernel takes a bias of one column for the same on all of a query's keys, in every block.
    So this adds a second key, and hides it."""
    twice = {name: arrays[name].expand(-1, 2, -1, -1) for name in "kv"}
    twice["bias"] = torch.nn.functional.pad(arrays["bias"], (0, 1), value=-torch.inf)
    of_q, of_k, of_v, of_bias = passes.backward(arrays | twice, options, ("q", "k", "v", "bias"))
    return [of_q, of_k[:, :1], of_v[:, :1], of_bias[..., :1]]


class _Backward:
    def __init__(
        self, ring: Ring, saved: Any, of_output: Any, of_lse: Any, wants_bias: bool
    ) -> None:
        self.ring = ring
        self.q, self.k, self.v, self.bias, self.sinks, output, lse = saved
        self.by_token = {"output": output, "output_gradient": of_output}
        self.by_head = {"lse": lse} if of_lse is None else {"lse": lse, "lse_gradient": of_lse}
        self.of_qkv = [_zeros(each) for each in saved[:3]]
        self.of_bias = torch.zeros_like(self.bias, dtype=torch.float32) if wants_bias else None

    def _rows(self, rows: slice, heads: slice) -> Arrays:
        arrays = {name: each[:, rows, heads] for name, each in self.by_token.items()}
        return arrays | {name: each[:, heads, rows] for name, each in self.by_head.items()}

    def _step(self, step: Step, heads: slice, kv: Spans, of_q: Any, of_kv: Spans) -> None:
        wanted = ("q", "k", "v") if self.of_bias is None else ("q", "k", "v", "bias")
        for block in step.blocks:
            arrays, options = self.ring.call_for(block, heads, self.q, kv, self.bias)
            totals = [of_q[:, block.rows], *of_kv.at(block.columns)]
            if self.of_bias is not None:
                totals.append(bias_part(self.of_bias, block, heads))
            arrays |= self._rows(block.rows, heads)
            if self.of_bias is not None and len(block.keys) == 1:
                _add(totals, _backward_for_one_key(arrays, options))
            else:
                _add(totals, passes.backward(arrays, options, wanted))

    def _visit(self, step: Step, kv: Spans, heads: slice, sums: list[Any]) -> Transfer | None:
        """Starts the return of what belongs to another rank."""
        of_q, *of_own = sums
        if step.source == self.ring.ranks.own:
            self._step(step, heads, kv, of_q, Spans(step.taken, views(of_own, step.taken)))
            return None
        of_theirs = [each.zero_() for each in buffers(of_own, step.taken)]
        self._step(step, heads, kv, of_q, Spans(step.taken, of_theirs))
        return self.ring.ranks.start(
            [(step.source, each.to(self.k.dtype)) for each in of_theirs],
            [(step.target, each) for each in buffers(of_own, step.given, self.k.dtype)],
        )

    def run(self) -> None:
        """A rank's own keys come last, so that the others' gradients return in the meantime."""
        ring = self.ring
        steps = [*ring.steps[1:], ring.steps[0]]
        arriving = circulate(ring.ranks, self.k, self.v, ring.rounds, steps)
        for kv_heads in ring.rounds:
            heads = _query_heads(kv_heads, self.q, self.k)
            of_q, of_k, of_v = self.of_qkv
            results = [of_q[:, :, heads], of_k[:, :, kv_heads], of_v[:, :, kv_heads]]
            sums = [_wide_zeros(each) for each in results]
            returning, spans = None, steps[0].given
            for step in steps:
                started = self._visit(step, next(arriving), heads, sums)
                if returning:
                    _add(views(sums[1:], spans), returning.wait())
                returning, spans = started, step.given
            for result, total in zip(results, sums, strict=True):
                result.copy_(total)

    def of_sinks(self) -> Any:
        """A call with no keys gives this rank's share."""
        shares = []
        for kv_heads in self.ring.rounds:
            heads = _query_heads(kv_heads, self.q, self.k)
            arrays = {
                "q": self.q[:, :, heads],
                "k": self.k[:, :0, kv_heads],
                "v": self.v[:, :0, kv_heads],
            }
            arrays |= {"sink_logits": self.sinks[heads].float(), **self._rows(slice(None), heads)}
            shares.append(
                passes.backward(arrays, passes.Options(), ("q", "k", "v", "sink_logits"))[3]
            )
        return self.ring.ranks.sum(torch.cat(shares))


def _add(totals: list[Any], terms: list[Any]) -> None:
    for total, term in zip(totals, terms, strict=True):
        total += term


class RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Any, k: Any, v: Any, bias: Any, sinks: Any, ring: Ring) -> Any:
        output = _zeros(q, (*q.shape[:3], v.shape[3]))
        lse = q.new_full(passes.lse_sizes(output.shape), -torch.inf, dtype=torch.float32)
        if sinks is not None:
            lse[:] = sinks[:, None]

        def visit(step: Step, kv: Spans, heads: slice, total: Any) -> None:
            for block in step.blocks:
                part = passes.forward(*ring.call_for(block, heads, q, kv, bias), True, None)
                _merge(total[:, block.rows], lse[:, heads, block.rows], *part)

        arriving = circulate(ring.ranks, k, v, ring.rounds, ring.steps)
        for kv_heads in ring.rounds:
            heads = _query_heads(kv_heads, q, k)
            total = _wide_zeros(output[:, :, heads])
            for step in ring.steps:
                visit(step, next(arriving), heads, total)
            output[:, :, heads] = total
        ctx.ring, ctx.state = ring, snapshot()
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(q, k, v, bias, sinks, output, lse)
        return output, lse

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_output: Any, of_lse: Any) -> tuple[Any, ...]:
        saved = ctx.saved_tensors
        if of_output is None:
            of_output = saved[5].new_zeros(()).expand_as(saved[5])
        backward = _Backward(ctx.ring, saved, of_output, of_lse, ctx.needs_input_grad[3])
        with resumed(ctx.state):
            backward.run()
            of_sinks = backward.of_sinks() if ctx.needs_input_grad[4] else None
        return *backward.of_qkv, backward.of_bias, of_sinks, None
