"""Activation checkpointing runs a layer again during the backward pass, outside its `autocast`
and after its scales have moved on. This finds how the layer ran the first time.

Autograd numbers its nodes in the order of the forward pass, so the node that is now running tells
which of the layer's calls is being repeated.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any

import torch

from ._recipes import Recipe

MAX_CALLS_IN_FLIGHT = 128


@dataclass(eq=False)
class Call:
    recipe: Recipe | None
    scales: Any  # Of delayed scaling.
    next_node: int = 0
    is_inside_node: bool = False  # As under a reentrant checkpoint, whose own node comes first.
    was_repeated: bool = False


def is_in_backward_pass() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


class Calls:
    def __init__(self) -> None:
        self._calls: deque[Call] = deque(maxlen=MAX_CALLS_IN_FLIGHT)
        self._has_repeated = False

    def add(self, call: Call) -> None:
        # An autograd function's forward turns off both modes of differentiation, and no_grad one.
        is_inside_node = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        if not (torch.is_grad_enabled() or is_inside_node):
            return
        if self._has_repeated:
            waiting = [earlier for earlier in self._calls if not earlier.was_repeated]
            self._calls, self._has_repeated = deque(waiting, MAX_CALLS_IN_FLIGHT), False
        call.next_node, call.is_inside_node = torch.autograd._get_sequence_nr(), is_inside_node
        self._calls.append(call)

    def repeated(self) -> Call | None:
        node = torch._C._current_autograd_node()
        if node is None or not self._calls:
            return None
        number = node._sequence_nr()
        before = next((c for c in reversed(self._calls) if c.next_node <= number), None)
        after = next((c for c in self._calls if c.next_node > number), None)
        is_function = isinstance(node, torch.autograd.function.BackwardCFunction)
        call = after if after and after.is_inside_node and is_function else before or after
        assert call is not None
        call.was_repeated = self._has_repeated = True
        return call
